"""Generates typeset PDF invoices with line items, each with a JSON file of its values, as train/ and test/.

python -m scripts.generators.line_items data/line_items

A layout fixes the columns and their order, the captions, the spacing, the spelling of dates and amounts, and where
the figures stand beside a wrapped description. Long tables run on to further pages. No layout of the test split is in
training, and nor is the order of its columns.
"""

import json
import re
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import cache
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import click
import matplotlib

from scripts.generators.invoice_pdfs import Sheet, write_pdf
from unet.data.demo.content import Invoice, make_invoice

WIDTH, HEIGHT = 595, 842  # points
COLUMNS = ["code", "description", "quantity", "unit_price", "amount"]

# 'position' and 'tax' are printed, but are no fields.
_ORDERS = {
    "train": (
        "description quantity unit_price amount",
        "code description quantity unit_price amount",
        "position description quantity unit_price amount",
        "quantity description unit_price amount",
        "description code quantity unit_price tax amount",
        "position code description unit_price quantity amount",
        "quantity code description unit_price amount",
        "description unit_price quantity amount",
        "position quantity description tax unit_price amount",
        "code description quantity amount",
    ),
    "test": (
        "code quantity description unit_price amount",
        "position description code quantity tax unit_price amount",
        "code description unit_price quantity tax amount",
    ),
}
_CAPTIONS = {
    "position": ("Pos.", "#", "No.", "Line"),
    "code": ("Code", "SKU", "Item no.", "Article", "Ref."),
    "description": ("Description", "Item", "Product", "Details", "Goods and services"),
    "quantity": ("Qty", "Quantity", "Units", "Count"),
    "unit_price": ("Unit price", "Price", "Rate", "Each"),
    "tax": ("VAT", "Tax"),
    "amount": ("Amount", "Total", "Line total", "Net"),
    "number": ("Invoice no.", "Invoice number:", "Invoice #", "Number"),
    "date": ("Date", "Invoice date:", "Issued", "Date of issue"),
    "due": ("Due date", "Pay by:", "Due"),
    "total": ("Total", "Total due", "Amount payable", "Grand total"),
    "customer": ("Bill to", "Customer", "Invoice to:"),
}
_COLUMN_WIDTHS = {
    "position": 3.2,
    "code": 7,
    "quantity": 5.6,
    "unit_price": 7,
    "tax": 4,
    "amount": 7.6,
}  # in font sizes
_DATE_FORMATS = ("{0:%Y-%m-%d}", "{0:%d/%m/%Y}", "{0:%d.%m.%Y}", "{0.day} {1} {0.year}", "{1} {0.day}, {0.year}")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_QUALITIES = ("Heavy duty", "Compact", "Recycled", "Stainless", "Premium", "Spare", "Galvanised", "Wireless", "Oak")
_GOODS = ("shelf unit", "cable tie", "desk lamp", "toner", "hinge", "drill bit", "filter", "gasket", "pump", "crate")
_DETAILS = (
    *("pack of {}", "{} mm", "for model X{}", "delivered to site", "with {} months of warranty", "matt black"),
    *("as quoted on order {}", "including fitting and disposal of the old one", "batch {}", "left hand", "size {}"),
)


class Text(NamedTuple):
    text: str
    left: float
    top: float
    size: float
    label: str = "other"
    row: int = 0  # from 1, in a line item


@dataclass
class Printout:
    pages: list[list[Text]] = field(default_factory=list)
    rules: list[list[tuple[float, float, float]]] = field(default_factory=list)  # by page: left, top, width
    values: dict[str, Any] = field(default_factory=dict)


@cache
def _glyph_widths() -> dict[str, float]:
    metrics = Path(matplotlib.get_data_path(), "fonts/pdfcorefonts/Helvetica.afm").read_text("latin-1")
    return {chr(int(code)): int(width) / 1000 for code, width in re.findall(r"^C (\d+) ; WX (\d+)", metrics, re.M)}


def text_width(text: str, size: float) -> float:
    return size * sum(map(_glyph_widths().__getitem__, text))


class Layout:
    def __init__(self, split: str, number: int) -> None:
        random = Random(f"{split} {number}")
        self.columns = _ORDERS[split][number % len(_ORDERS[split])].split()
        self.captions = {name: random.choice(captions) for name, captions in _CAPTIONS.items()}
        self.size, self.margin = random.uniform(8, 10.5), random.uniform(30, 60)
        self.pitch = self.size * random.uniform(1.15, 1.4)
        self.padding = self.size * random.choice((0, 0.3, 0.6, 1))  # between two items
        self.figures_at = random.choice((0, 0, 0, 0.5, 1))  # of the way down a wrapped description
        self.is_ruled, self.repeats_header = random.random() < 0.4, random.random() < 0.7
        self.aligns_right, self.sender_on_left = random.random() < 0.75, random.random() < 0.6
        self.table_top, self.facts_top = random.uniform(230, 340), random.uniform(50, 150)
        self.date_format, self.has_comma = random.choice(_DATE_FORMATS), random.random() < 0.3
        self.currency = "" if self.has_comma else random.choice(("", "$"))
        self.widths = {name: self.size * width * random.uniform(1, 1.15) for name, width in _COLUMN_WIDTHS.items()}
        others = sum(self.widths.get(name, 0) for name in self.columns)
        self.widths["description"] = WIDTH - 2 * self.margin - others

    def money(self, cents: int) -> str:
        text = f"{self.currency}{cents / 100:,.2f}"
        return text.translate(str.maketrans(",.", ".,")) if self.has_comma else text

    def date(self, day: date) -> str:
        return self.date_format.format(day, _MONTHS[day.month - 1])

    def wrap(self, text: str) -> list[str]:
        lines = [""]
        for word in text.split():
            if lines[-1] and text_width(f"{lines[-1]} {word}", self.size) > self.widths["description"] - 2 * self.size:
                lines.append("")
            lines[-1] = f"{lines[-1]} {word}".strip()
        return lines


class _Printer:
    def __init__(self, layout: Layout) -> None:
        self.layout, self.printout, self.top = layout, Printout(), 0.0

    def put(self, text: str, left: float, top: float, label: str = "other", row: int = 0, scale: float = 1) -> None:
        self.printout.pages[-1].append(Text(text, left, top, self.layout.size * scale, label, row))

    def new_page(self) -> None:
        self.printout.pages.append([])
        self.printout.rules.append([])
        self.put(f"Page {len(self.printout.pages)}", WIDTH / 2, HEIGHT - 35)
        self.top = 60

    def rule(self, top: float) -> None:
        self.printout.rules[-1].append((self.layout.margin, top, WIDTH - 2 * self.layout.margin))

    def cell(self, column: str, text: str, top: float, label: str = "other", row: int = 0) -> None:
        layout = self.layout
        left = layout.margin + sum(layout.widths[name] for name in layout.columns[: layout.columns.index(column)])
        if layout.aligns_right and column in ("quantity", "unit_price", "tax", "amount"):
            left += layout.widths[column] - text_width(text, layout.size) - 1.2 * layout.size
        self.put(text, left, top, label, row)

    def letterhead(self, invoice: Invoice, issued: date) -> None:
        layout, supplier, customer = self.layout, invoice.supplier, invoice.customer
        sender, facts = (layout.margin, 350) if layout.sender_on_left else (350, layout.margin)
        self.put(supplier.name, sender, 45, "supplier", scale=1.4)
        for line, text in enumerate((*supplier.address, supplier.phone, "", layout.captions["customer"])):
            self.put(text, sender, 68 + line * layout.pitch)
        for line, text in enumerate((customer.name, *customer.address), 5):
            self.put(text, sender, 68 + line * layout.pitch)
        due = layout.date(issued + timedelta(invoice.days_to_pay))
        for line, (name, text) in enumerate(
            {"number": invoice.number, "date": layout.date(issued), "due": due}.items()
        ):
            top = layout.facts_top + 1.3 * line * layout.pitch
            self.put(layout.captions[name], facts, top)
            self.put(text, facts + 9 * layout.size, top, "other" if name == "due" else name)
        self.top = layout.table_top

    def header(self) -> None:
        for column in self.layout.columns:
            self.cell(column, self.layout.captions[column], self.top)
        self.rule(self.top + 1.2 * self.layout.pitch)
        self.top += 1.7 * self.layout.pitch

    def item(self, row: int, cells: dict[str, str]) -> None:
        layout, lines = self.layout, self.layout.wrap(cells["description"])
        if self.top + len(lines) * layout.pitch > HEIGHT - 70:
            self.new_page()
            if layout.repeats_header:
                self.header()
        for number, line in enumerate(lines):
            self.cell("description", line, self.top + number * layout.pitch, "description", row)
        top = self.top + layout.figures_at * (len(lines) - 1) * layout.pitch
        for column in (name for name in layout.columns if name != "description"):
            self.cell(column, cells[column], top, *((column, row) if column in COLUMNS else ("other", 0)))
        self.top += len(lines) * layout.pitch + layout.padding
        if layout.is_ruled and layout.padding:
            self.rule(self.top - layout.padding / 2 - 1)

    def totals(self, invoice: Invoice, subtotal: int, total: int) -> None:
        layout = self.layout
        if self.top > HEIGHT - 160:
            self.new_page()
        self.rule(self.top + 2)
        sums = {"Subtotal": subtotal, f"Tax {invoice.tax_percent}%": total - subtotal, layout.captions["total"]: total}
        for line, (caption, cents) in enumerate(sums.items(), 1):
            top = self.top + 1.2 * line * layout.pitch
            self.put(caption, WIDTH - layout.margin - 19 * layout.size, top)
            self.cell("amount", layout.money(cents), top, "total" if line == len(sums) else "other")
        terms = f"Please pay within {invoice.days_to_pay} days to {invoice.iban}."
        self.put(terms, layout.margin, self.top + 6 * layout.pitch)


def make_printout(layout: Layout, random: Random) -> Printout:
    invoice, printer = make_invoice(random), _Printer(layout)
    issued, items, subtotal = date(2021, 1, 1) + timedelta(random.randrange(1800)), [], 0
    printer.new_page()
    printer.letterhead(invoice, issued)
    printer.header()
    for row in range(1, 1 + (random.randint(20, 30) if random.random() < 0.2 else random.randint(1, 10))):
        count, cents = random.choice((1, 1, 2, 3, random.randint(4, 60))), round(10 ** random.uniform(2, 4.8))
        details = [
            each.format(random.randint(2, 400)) for each in random.sample(_DETAILS, random.choice((0, 0, 1, 2, 4)))
        ]
        description = ", ".join([f"{random.choice(_QUALITIES)} {random.choice(_GOODS)}", *details])
        code = random.choice(("{}-{}", "{}{}", "{1}0")).format(description[:2].upper(), random.randint(100, 9999))
        texts = {"code": code, "description": description}
        known = texts | {"quantity": count, "unit_price": cents / 100, "amount": count * cents / 100}
        figures = {"quantity": str(count), "unit_price": layout.money(cents), "amount": layout.money(count * cents)}
        printer.item(row, texts | figures | {"position": str(row), "tax": f"{invoice.tax_percent}%"})
        items.append({name: value for name, value in known.items() if name in layout.columns})
        subtotal += count * cents
    total = subtotal + (subtotal * invoice.tax_percent + 50) // 100
    printer.totals(invoice, subtotal, total)
    printer.printout.values = {"supplier": invoice.supplier.name, "number": invoice.number, "date": issued.isoformat()}
    printer.printout.values |= {"total": total / 100, "items": items}
    return printer.printout


def sheets(printout: Printout) -> list[Sheet]:
    found = []
    for texts, rules in zip(printout.pages, printout.rules, strict=True):
        content = [f"{left:.1f} {HEIGHT - top:.1f} {width:.1f} 0.4 re f" for left, top, width in rules]
        for text, left, top, size, *_ in texts:
            place = f"{left:.1f} {HEIGHT - top - 0.8 * size:.1f}"
            content.append(f"BT /Font {size:.2f} Tf {place} Td <{text.encode().hex()}> Tj ET")
        found.append((f"/MediaBox[0 0 {WIDTH} {HEIGHT}]", "\n".join(content).encode(), b"null"))
    return found


def write_split(folder: Path, count: int, layouts: int, seed: int) -> None:
    """`folder` is named 'train' or 'test'."""
    folder.mkdir(parents=True)
    for index in range(count):
        printout = make_printout(Layout(folder.name, index % layouts), Random(f"{seed} {folder.name} {index}"))
        path = write_pdf(folder / f"{folder.name}_{index:04}.pdf", sheets(printout))
        path.with_suffix(".json").write_text(json.dumps(printout.values, indent=1), encoding="utf-8")


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--train", default=240, show_default=True, type=click.IntRange(1), help="Invoices, in up to 80 layouts.")
@click.option("--test", default=60, show_default=True, type=click.IntRange(1), help="Invoices, in up to 12 others.")
@click.option("--seed", default=0, show_default=True)
def main(folder: Path, train: int, test: int, seed: int) -> None:
    if folder.exists() and any(folder.iterdir()):
        raise click.UsageError(f"{folder} is not empty. Name a new folder.")
    write_split(folder / "train", train, 80, seed)
    write_split(folder / "test", test, 12, seed)
    click.echo(f"Wrote {train + test} invoices to {folder}")


if __name__ == "__main__":
    main()
