"""Two invoices of one template may differ in a single digit, which no thumbnail shows. Their text layers do."""

import hashlib
from contextlib import closing, suppress

from unet.documents.pages import Page
from unet.documents.pdf import open_page
from unet.errors import InputError
from unet.imaging.fingerprint import with_text


def with_text_layer(fingerprint: bytes, first: Page) -> bytes:
    """The fingerprint of a document, from that of its first page."""
    digest, has_text = hashlib.sha256(), False
    for number in range(1, first.count + 1) if first.dpi else ():
        with (
            suppress(InputError),  # reported where the page is read
            open_page(first.path, number, flattened=True) as page,
            closing(page.get_textpage()) as layer,
        ):
            text = "".join(layer.get_text_bounded().split())
            digest.update(text.encode(errors="replace"))
            has_text = has_text or bool(text)
    return with_text(fingerprint, digest.digest()) if has_text else fingerprint
