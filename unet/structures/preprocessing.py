"""How an image reaches the model: planned once, stored with the model, and shared by training and inference."""

from dataclasses import dataclass

CANVAS_MULTIPLE = 32

Size = tuple[int, int]  # height, width


@dataclass(frozen=True)
class Preprocessing:
    # (height, width) of a training batch, in multiples of CANVAS_MULTIPLE. Images lie in its top left corner.
    canvas: tuple[int, int]
    # Images are scaled, up or down, to fit (height, width). None: scaled by `tile_scale` and cut into canvases.
    fit: tuple[int, int] | None
    tile_scale: float = 1.0
    channels: int = 3
    bits: int = 8
    # The pixel values that become 0 and 1.
    intensity_range: tuple[float, float] = (0.0, 255.0)
    # Amplifies differences from the local mean, which half precision would round away in 16-bit images.
    detail_gain: float = 0.0

    @property
    def tiled(self) -> bool:
        return self.fit is None

    def scaled_size(self, height: int, width: int) -> tuple[int, int]:
        scale = self.tile_scale if self.fit is None else min(self.fit[0] / height, self.fit[1] / width)
        return max(1, round(height * scale)), max(1, round(width * scale))


def round_up(value: float, multiple: int) -> int:
    return int(-(-value // multiple)) * multiple


def canvas_for(height: float, width: float) -> Size:
    return round_up(height, CANVAS_MULTIPLE), round_up(width, CANVAS_MULTIPLE)
