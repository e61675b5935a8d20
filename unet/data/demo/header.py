"""The top of an invoice, in four layouts. Each returns the y at which it ends."""

from unet.data.demo.content import Invoice
from unet.data.demo.page import Rect, Shape
from unet.data.demo.sheet import LEFT, RIGHT, WHITE, Sheet, lightened

_DETAILS_WIDTH = 200
_LOGO_ROOM = 78


def letterhead(sheet: Sheet, invoice: Invoice, top: int) -> int:
    _logo(sheet, sheet.left, top, LEFT)
    _title(sheet, sheet.right, top + 4, RIGHT)
    y = _sender(sheet, invoice, sheet.left + _LOGO_ROOM, top, LEFT) + sheet.random.randint(20, 34)
    return max(_recipient(sheet, invoice, sheet.left, y), _details(sheet, invoice, sheet.right - _DETAILS_WIDTH, y))


def mirrored_letterhead(sheet: Sheet, invoice: Invoice, top: int) -> int:
    _logo(sheet, sheet.right, top, RIGHT)
    _title(sheet, sheet.left, top + 4, LEFT)
    y = _sender(sheet, invoice, sheet.right - _LOGO_ROOM, top, RIGHT) + sheet.random.randint(20, 34)
    return max(_details(sheet, invoice, sheet.left, y), _recipient(sheet, invoice, sheet.right - 190, y))


def details_in_a_strip(sheet: Sheet, invoice: Invoice, top: int) -> int:
    _logo(sheet, sheet.right, top, RIGHT)
    y = _sender(sheet, invoice, sheet.left, top, LEFT) + sheet.random.randint(14, 22)
    _title(sheet, sheet.right, y - 30, RIGHT)
    with sheet.region("recipient"):
        _address_block(sheet, "Ship to", invoice.delivery_address, sheet.width // 2 - 20, y + 8)
    return _details_strip(sheet, invoice, _recipient(sheet, invoice, sheet.left, y + 8) + 10)


def parties_side_by_side(sheet: Sheet, invoice: Invoice, top: int) -> int:
    _logo(sheet, sheet.left, top, LEFT)
    _title(sheet, sheet.left + _LOGO_ROOM, top + 14, LEFT)
    y = _details(sheet, invoice, sheet.right - _DETAILS_WIDTH, top) + 10
    sheet.rule(sheet.left, sheet.right, y, sheet.accent, 2)
    y += sheet.random.randint(16, 26)
    return max(_sender(sheet, invoice, sheet.left, y, LEFT), _recipient(sheet, invoice, sheet.width // 2 + 30, y))


HEADERS = (letterhead, mirrored_letterhead, details_in_a_strip, parties_side_by_side)


def _logo(sheet: Sheet, x: int, top: int, align: float) -> None:
    side = sheet.random.randint(50, 62)
    left = x - round(align * side)
    box, pale = Rect(left, top, left + side, top + side), lightened(sheet.accent, 0.5)
    with sheet.region("logo"):
        if sheet.chance(0.7):
            sheet.shapes.append(Shape(box, sheet.accent, sheet.random.choice(("rectangle", "ellipse"))))
            for inset, colour in ((side // 5, sheet.random.choice((WHITE, pale))), (side // 3 + 2, sheet.accent)):
                sheet.shapes.append(Shape(box.grown(-inset), colour, sheet.random.choice(("triangle", "ellipse"))))
        else:
            for column, drop in enumerate(sheet.random.sample((0, side // 4, side // 2), 3)):
                bar = Rect(left + column * side // 3, top + drop, left + (column + 1) * side // 3 - 2, box.bottom)
                sheet.fill(bar, pale if column == 1 else sheet.accent)


def _title(sheet: Sheet, x: int, top: int, align: float) -> None:
    title = sheet.random.choice(("INVOICE", "INVOICE", "Invoice", "TAX INVOICE"))
    sheet.write(title, x, top, align=align, larger=sheet.random.randint(7, 10), bold=True, colour=sheet.heading)


def _sender(sheet: Sheet, invoice: Invoice, x: int, top: int, align: float) -> int:
    company = invoice.supplier
    with sheet.region("sender"):
        name = sheet.write(company.name, x, top, "supplier", align=align, larger=3, bold=True, colour=sheet.heading)
        return sheet.write_lines((*company.address, company.phone), x, name.bottom + 6, align)


def _recipient(sheet: Sheet, invoice: Invoice, x: int, top: int) -> int:
    company, heading = invoice.customer, sheet.random.choice(("Bill to", "BILL TO", "Sold to", "Customer"))
    with sheet.region("recipient"):
        y = _address_block(sheet, heading, (), x, top)
        sheet.write(company.name, x, y, "customer", bold=True)
        return sheet.write_lines(company.address, x, y + sheet.pitch)


def _address_block(sheet: Sheet, heading: str, lines: tuple[str, ...], x: int, top: int) -> int:
    sheet.write(heading, x, top, colour=sheet.accent)
    return sheet.write_lines(lines, x, top + sheet.pitch)


def _detail_rows(sheet: Sheet, invoice: Invoice) -> list[tuple[str, str, str]]:
    """Caption, value and the value's class."""
    choice = sheet.random.choice
    rows = [
        (choice(("Invoice no.", "Invoice #", "Number")), invoice.number, "invoice_number"),
        (choice(("Invoice date", "Date", "Issued")), invoice.date, "date"),
        (choice(("Due date", "Payment due", "Pay by")), invoice.due_date, "due_date"),
    ]
    extras = (("Terms", f"Net {invoice.days_to_pay}"), ("Your order", f"PO-{sheet.random.randint(100, 9999)}"))
    return [*rows, (*choice(extras), "text")] if sheet.chance(0.7) else rows


def _details(sheet: Sheet, invoice: Invoice, left: int, top: int) -> int:
    rows, pitch, right = _detail_rows(sheet, invoice), sheet.pitch + 2, left + _DETAILS_WIDTH
    x, align = sheet.random.choice(((right - 6, RIGHT), (left + 106, LEFT)))
    colon = sheet.random.choice(("", ":"))
    with sheet.region("details"):
        if sheet.chance(0.5):
            sheet.fill(Rect(left, top - 6, right, top + len(rows) * pitch), sheet.tint)
        for row, (caption, value, label) in enumerate(rows):
            sheet.write(caption + colon, left + 6, top + row * pitch, colour=sheet.heading)
            sheet.write(value, x, top + row * pitch, label, align=align, bold=label == "invoice_number")
    return top + len(rows) * pitch


def _details_strip(sheet: Sheet, invoice: Invoice, top: int) -> int:
    rows, bottom = _detail_rows(sheet, invoice), top + 2 * sheet.pitch + 8
    with sheet.region("details"):
        sheet.fill(Rect(sheet.left, top, sheet.right, bottom), sheet.tint)
        for column, (caption, value, label) in enumerate(rows):
            x = sheet.left + 8 + column * (sheet.right - sheet.left) // 4
            sheet.write(caption, x, top + 7, colour=sheet.heading)
            sheet.write(value, x, top + 7 + sheet.pitch, label, bold=label == "invoice_number")
    return bottom
