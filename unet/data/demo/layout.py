"""Laying an invoice out: a header, then the table, totals, notes, stamp and footer."""

from random import Random

from unet.data.demo.content import Invoice, make_invoice
from unet.data.demo.header import HEADERS
from unet.data.demo.page import Page, Rect, Stamp
from unet.data.demo.sheet import LEFT, RIGHT, RULE, WHITE, Sheet

_STAMP_WORDS = ("PAID", "RECEIVED", "APPROVED", "COPY", "BOOKED")
_STAMP_INKS = ((196, 40, 48), (44, 72, 176), (112, 56, 152), (32, 124, 76))
_STAMP_ROOM = 84
_NOTES = (
    "Thank you for your business.",
    "Please quote the invoice number.",
    "Payment by bank transfer only.",
    "Goods remain ours until paid for.",
    "Report any damage within 7 days.",
    "Late payment incurs interest.",
    "Keep this page for your records.",
)


def make_page(seed: int, index: int) -> Page:
    """Page `index` of the endless series that `seed` names."""
    random = Random(f"{seed}/{index}")
    invoice, sheet = make_invoice(random), Sheet(random)
    if sheet.chance(0.3):
        sheet.fill(Rect(0, 0, sheet.width, random.randint(8, 14)), sheet.accent)
    y = HEADERS[index % len(HEADERS)](sheet, invoice, random.randint(28, 42))
    y = _table(sheet, invoice, y + random.randint(14, 26)) + random.randint(14, 20)
    y = max(_notes(sheet, y), _totals(sheet, invoice, y))
    _stamp(sheet, y, _footer(sheet, invoice))
    return sheet.page()


def _columns(sheet: Sheet, invoice: Invoice) -> list[tuple[str, list[str], str, int, float]]:
    """Heading, cells, the cells' class, x and alignment."""
    choice, lines, left, right = sheet.random.choice, invoice.lines, sheet.left + 8, sheet.right - 8
    step, has_codes = sheet.random.randint(84, 94), sheet.chance(0.75)
    items, quantities = [line.item for line in lines], [line.quantity for line in lines]
    prices, totals = [line.unit_price for line in lines], [line.total for line in lines]
    columns = [
        (choice(("Description", "Item", "Product")), items, "item", left + 70 * has_codes, LEFT),
        (choice(("Quantity", "Qty", "Units")), quantities, "quantity", right - 2 * step, RIGHT),
        (choice(("Unit price", "Price", "Rate")), prices, "unit_price", right - step, RIGHT),
        (choice(("Amount", "Line total", "Net")), totals, "line_total", right, RIGHT),
    ]
    codes = (choice(("Code", "SKU", "Ref.")), [line.code for line in lines], "text", left, LEFT)
    return [codes, *columns] if has_codes else columns


def _table(sheet: Sheet, invoice: Invoice, top: int) -> int:
    pitch, rows = sheet.pitch + sheet.random.randint(3, 6), len(invoice.lines) + 1
    inset, bottom = (pitch - sheet.size) // 2, top + rows * pitch
    band, heading = sheet.random.choice(((sheet.accent, WHITE), (sheet.tint, sheet.ink), (WHITE, sheet.heading)))
    with sheet.region("table"):
        sheet.fill(Rect(sheet.left, top, sheet.right, top + pitch), band)
        _table_rules(sheet, Rect(sheet.left, top, sheet.right, bottom), pitch)
        for title, cells, label, x, align in _columns(sheet, invoice):
            sheet.write(title, x, top + inset, align=align, bold=True, colour=heading)
            for row, cell in enumerate(cells, 1):
                sheet.write(cell, x, top + row * pitch + inset, label, align=align)
    return bottom


def _table_rules(sheet: Sheet, table: Rect, pitch: int) -> None:
    look = sheet.random.choice(("striped", "ruled", "framed", "open"))
    for row, y in enumerate(range(table.top + pitch, table.bottom, pitch)):
        if look == "striped" and row % 2:
            sheet.fill(Rect(table.left, y, table.right, y + pitch), sheet.tint)
        elif look in ("ruled", "framed") or row == 0:
            sheet.rule(table.left, table.right, y)
    sheet.rule(table.left, table.right, table.bottom)
    if look == "framed":
        sheet.rule(table.left, table.right, table.top)
        for x in (table.left, table.right - 1):
            sheet.fill(Rect(x, table.top, x + 1, table.bottom), RULE)


def _totals(sheet: Sheet, invoice: Invoice, top: int) -> int:
    choice, pitch = sheet.random.choice, sheet.pitch + 2
    left, right, y = sheet.right - sheet.random.randint(200, 226), sheet.right - 8, top + 2 * pitch + 6
    rows = (
        (choice(("Subtotal", "Net amount")), invoice.subtotal, "subtotal"),
        (f"{choice(('VAT', 'Tax', 'Sales tax'))} {invoice.tax_percent}%", invoice.tax, "tax"),
    )
    with sheet.region("totals"):
        for row, (caption, value, label) in enumerate(rows):
            sheet.write(caption, left + 8, top + row * pitch)
            sheet.write(value, right, top + row * pitch, label, align=RIGHT)
        if sheet.chance(0.5):
            sheet.fill(Rect(left, y - 6, sheet.right, y + pitch + 1), sheet.tint)
        else:
            sheet.rule(left, sheet.right, y - 7, sheet.heading, choice((1, 2)))
        sheet.write(choice(("Total", "TOTAL", "Total due", "Amount due")), left + 8, y, larger=2, bold=True)
        sheet.write(invoice.total, right, y, "total", align=RIGHT, larger=2, bold=True)
    return y + pitch + 1


def _notes(sheet: Sheet, top: int) -> int:
    heading = sheet.random.choice(("Notes", "Terms", "Remarks"))
    sheet.write(heading, sheet.left, top, bold=True, colour=sheet.heading)
    notes = tuple(sheet.random.sample(_NOTES, sheet.random.randint(2, 3)))
    return sheet.write_lines(notes, sheet.left, top + sheet.pitch)


def _footer(sheet: Sheet, invoice: Invoice) -> int:
    """Returns its top."""
    top = sheet.height - 3 * sheet.pitch - sheet.random.randint(26, 36)
    y, left, right = top + 9, sheet.left + 6, sheet.right - 6
    company = (invoice.supplier.email, f"Tax ID {invoice.tax_id}", "Page 1 of 1")
    bank_x, company_x, align = sheet.random.choice(((left, right, RIGHT), (right - 246, left, LEFT)))
    with sheet.region("footer"):
        if sheet.chance(0.4):
            sheet.fill(Rect(sheet.left, top, sheet.right, y + 3 * sheet.pitch + 2), sheet.tint)
        else:
            sheet.rule(sheet.left, sheet.right, top, sheet.random.choice((RULE, sheet.accent)))
        sheet.write("Bank details", bank_x, y, bold=True, colour=sheet.heading)
        sheet.write_lines(("Bank", "IBAN"), bank_x, y + sheet.pitch)
        sheet.write(invoice.bank, bank_x + 52, y + sheet.pitch)
        sheet.write(invoice.iban, bank_x + 52, y + 2 * sheet.pitch, "iban")
        sheet.write_lines(company, company_x, y, align)
    return top


def _stamp(sheet: Sheet, top: int, bottom: int) -> None:
    random = sheet.random
    if bottom - top < _STAMP_ROOM or sheet.chance(0.08):
        return
    width, height = random.randint(110, 140), random.randint(44, 54)
    left = random.randint(sheet.left + 10, sheet.right - width - 10)
    y = random.randint(top, bottom - _STAMP_ROOM) + (_STAMP_ROOM - height) // 2
    box, word = Rect(left, y, left + width, y + height), random.choice(_STAMP_WORDS)
    sheet.stamp = Stamp(word, box, random.uniform(-12, 12), sheet.chance(0.4), random.choice(_STAMP_INKS))
