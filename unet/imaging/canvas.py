"""From a decoded image to the pixels that the model sees. Training and inference share every function here."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from unet.errors import InputError
from unet.imaging.images import alpha_of, load_image
from unet.parallel import map_all
from unet.structures.boxes import scale_boxes
from unet.structures.preprocessing import Preprocessing, Size
from unet.structures.records import Mask, Pixels, Record, Sample

DEPTH_RATIO = 257  # 65535 / 255
OPENCV_CHANNELS = 4  # the most that all of OpenCV's resampling functions take at once
DETAIL_WINDOW = 31
RANGE_PERCENTILES = (0.1, 99.9)


def pixel_type(preprocessing: Preprocessing) -> np.dtype:
    return np.dtype(np.uint16 if preprocessing.bits > 8 else np.uint8)


def padding_value(preprocessing: Preprocessing) -> int:
    """Mid grey, which is about zero once normalised."""
    return round(sum(preprocessing.intensity_range) / 2)


def resample(function: Callable[[Pixels], Pixels], image: Pixels) -> Pixels:
    """Applies an OpenCV function to any number of channels, and keeps the channel axis."""
    starts = range(0, image.shape[2], OPENCV_CHANNELS)
    parts = [np.atleast_3d(function(image[..., start : start + OPENCV_CHANNELS])) for start in starts]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)


def conform(image: Pixels, preprocessing: Preprocessing) -> Pixels:
    """The image with the model's channels and depth."""
    return _with_type(_with_channels(image, preprocessing.channels), pixel_type(preprocessing))


def _with_channels(image: Pixels, channels: int) -> Pixels:
    present = image.shape[2]
    if present == channels:
        return image
    if (present, channels) == (1, 3):
        return np.repeat(image, channels, axis=2)
    if present < channels:
        raise InputError(f"The model takes {channels} channels, but an image has {present}. Give it the same bands.")
    if channels == 1 and present >= 3:
        return cv2.cvtColor(image[..., :3], cv2.COLOR_RGB2GRAY)[..., None]
    return np.ascontiguousarray(image[..., :channels])


def _with_type(image: Pixels, dtype: np.dtype) -> Pixels:
    if image.dtype == dtype:
        return image
    if dtype == np.uint16:
        return np.multiply(image, DEPTH_RATIO, dtype=np.uint16)
    return resample(lambda part: cv2.convertScaleAbs(part, alpha=1 / DEPTH_RATIO), image)


def scale_image(image: Pixels, size: Size) -> Pixels:
    if image.shape[:2] == size:
        return image
    interpolation = cv2.INTER_AREA if size[0] * size[1] < image.shape[0] * image.shape[1] else cv2.INTER_LINEAR
    return resample(lambda part: cv2.resize(part, size[::-1], interpolation=interpolation), image)


def scale_mask(mask: Mask, size: Size) -> Mask:
    """Takes the value under each pixel's centre. OpenCV's own exact mode drifts on large masks."""
    if mask.shape == size:
        return mask
    rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(mask.shape, size, strict=True))
    return mask.take(rows, axis=0).take(columns, axis=1)


def scale_sample(sample: Sample, size: Size) -> Sample:
    old = sample.image.shape[0], sample.image.shape[1]
    return Sample(
        sample.id,
        scale_image(sample.image, size),
        None if sample.mask is None else scale_mask(sample.mask, size),
        None if sample.boxes is None else scale_boxes(sample.boxes, old, size),
        scale_boxes(sample.crowd, old, size),
    )


def resize_image(image: Pixels, preprocessing: Preprocessing) -> Pixels:
    """The image at the model's scale, with its channels and depth."""
    return conform(scale_image(image, preprocessing.scaled_size(*image.shape[:2])), preprocessing)


def sample_of(record: Record, image: Pixels, mask: Mask | None) -> Sample:
    """Joins a record's scaled pixels with its boxes, brought to the same scale."""
    old, new = (record.height, record.width), (image.shape[0], image.shape[1])
    boxes = None if record.boxes is None else scale_boxes(record.boxes, old, new)
    return Sample(record.id, image, mask, boxes, scale_boxes(record.crowd, old, new))


def load_scaled_image(record: Record, preprocessing: Preprocessing) -> Pixels:
    alpha = alpha_of(record.channels, "transparency")
    image = record.pixels.load(alpha) if record.pixels else load_image(record.image, alpha=alpha)
    if image.shape[:2] != (record.height, record.width):
        raise InputError(f"{record.image} has changed its size since the dataset was read. Start the command again.")
    try:
        return resize_image(image, preprocessing)
    except InputError as error:
        raise InputError(f"{record.image}: {error}") from error


def load_sample(record: Record, preprocessing: Preprocessing) -> Sample:
    """A record decoded and scaled, without padding."""
    image = load_scaled_image(record, preprocessing)
    if record.mask is None:
        return sample_of(record, image, None)
    mask = record.mask.render(record.height, record.width)
    return sample_of(record, image, scale_mask(mask, (image.shape[0], image.shape[1])))


def map_records[Result](function: Callable[[Record], Result], records: Sequence[Record]) -> list[Result]:
    """`map_all` for a function that decodes each record."""
    sizes = (record.height * record.width * record.channels * record.bits // 8 for record in records)
    return map_all(function, records, max(sizes, default=1))


def paste(source: Pixels, target: Pixels, fill: int) -> None:
    """Copies an image or a mask to the top left corner of `target`, and fills the rest."""
    height, width = source.shape[:2]
    target[:height, :width] = source
    target[:height, width:] = fill
    target[height:] = fill


def pad(pixels: Pixels, size: Size, fill: int) -> Pixels:
    """An image or a mask in the top left corner of `size`. One that fills it is not copied."""
    if pixels.shape[:2] == size:
        return pixels
    padded = np.empty((*size, *pixels.shape[2:]), pixels.dtype)
    paste(pixels, padded, fill)
    return padded


def value_range(image: Pixels) -> tuple[float, float]:
    """The range of an image's values, less a few outliers such as dead pixels."""
    stride = max(1, min(image.shape[:2]) // 512)
    low, high = np.percentile(image[::stride, ::stride], RANGE_PERCENTILES).round()
    return float(low), float(high)


def local_detail(values: Pixels) -> Pixels:
    """Each float32 value's difference from the mean around it."""
    return values - resample(lambda part: cv2.blur(part, (DETAIL_WINDOW, DETAIL_WINDOW)), values)


def preview(image: Pixels, preprocessing: Preprocessing | None) -> Pixels:
    """An image as 8-bit RGB. A 16-bit one shows the model's range and amplified detail, or else its own range."""
    shown = image[..., : 3 if image.shape[2] >= 3 else 1]
    if shown.dtype != np.uint8:
        planned = preprocessing if preprocessing and preprocessing.bits > 8 else None
        low, high = planned.intensity_range if planned else value_range(shown)
        values = (shown.astype(np.float32) - low) / max(high - low, 1)
        if planned and planned.detail_gain:
            values += 0.25 * np.tanh(planned.detail_gain * local_detail(values))
        shown = (values.clip(0, 1) * 255).round().astype(np.uint8)
    return np.array(_with_channels(shown, 3), order="C")
