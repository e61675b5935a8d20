"""What an invoice says. Companies, places and accounts are made up."""

from dataclasses import dataclass
from datetime import date, timedelta
from random import Random

_STEMS = ("Alder", "Bram", "Cold", "Dun", "Elm", "Fern", "Glen", "Hazel", "Kest", "Lark", "Marl", "Oster", "Thorn")
_BRAND_ENDINGS = ("vex", "ora", "tide", "lume", "quay", "onix", "mint", "aris")
_TOWN_ENDINGS = ("wick", "mere", "holt", "combe", "stead")
_TRADES = ("Supply", "Tools", "Print", "Foods", "Labs", "Freight", "Studio", "Timber", "Optics", "Works")
_LEGAL_FORMS = ("Ltd", "Inc.", "LLC", "Co.", "GmbH")
_STREETS = ("Mill", "Harbour", "Station", "Orchard", "Foundry", "Market", "Canal", "Quarry")
_DATE_FORMATS = ("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d {month} %Y", "{month} %d, %Y")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")  # %b follows the locale
_GOODS = (  # name, unit, usual price
    ("Copy paper, A4", "packs", 6),
    ("Toner cartridge", "pcs", 70),
    ("Site survey", "hrs", 85),
    ("Steel brackets", "pcs", 12),
    ("Network cable", "rolls", 45),
    ("Design work", "hrs", 95),
    ("Pallet storage", "days", 18),
    ("Safety gloves", "pairs", 9),
    ("Oak shelving", "pcs", 140),
    ("Machine service", "hrs", 75),
    ("Packing tape", "rolls", 4),
    ("Desk lamp", "pcs", 38),
    ("Van hire", "days", 110),
    ("Coffee beans", "bags", 21),
    ("Printed labels", "packs", 15),
    ("Staff training", "hrs", 60),
)


@dataclass(frozen=True)
class Company:
    name: str
    address: tuple[str, ...]
    phone: str
    email: str


@dataclass(frozen=True)
class Line:
    code: str
    item: str
    quantity: str
    unit_price: str
    total: str


@dataclass(frozen=True)
class Invoice:
    supplier: Company
    customer: Company
    delivery_address: tuple[str, ...]
    number: str
    date: str
    due_date: str
    days_to_pay: int
    lines: tuple[Line, ...]
    subtotal: str
    tax_percent: int
    tax: str
    total: str
    bank: str
    iban: str
    tax_id: str


def make_invoice(random: Random) -> Invoice:
    issued, days = date(2021, 1, 1) + timedelta(random.randrange(1800)), random.choice((14, 21, 30, 45, 60))
    date_format, currency = random.choice(_DATE_FORMATS), random.choice(("$", "$", ""))
    lines, subtotal = _lines(random, currency)
    percent = random.choice((5, 7, 8, 10, 19, 20))
    tax = (subtotal * percent + 50) // 100
    serial = random.randrange(1000, 10000)
    return Invoice(
        supplier=_company(random),
        customer=_company(random),
        delivery_address=(f"Warehouse {random.randint(1, 9)}", *_address(random)),
        number=random.choice((f"INV-{serial}", f"{issued.year}-{serial}", f"A{issued:%y}{serial}", f"{serial:07}")),
        date=_date(issued, date_format),
        due_date=_date(issued + timedelta(days), date_format),
        days_to_pay=days,
        lines=lines,
        subtotal=_money(subtotal, currency),
        tax_percent=percent,
        tax=_money(tax, currency),
        total=_money(subtotal + tax, currency),
        bank=f"{_town(random)} Bank",
        iban=f"XA{random.randint(10, 99)} " + " ".join(f"{random.randrange(10000):04}" for _ in range(4)),
        tax_id=f"XA{random.randrange(10**8):08}",
    )


def _lines(random: Random, currency: str) -> tuple[tuple[Line, ...], int]:
    lines, subtotal = [], 0
    for name, unit, usual_price in random.sample(_GOODS, random.randint(3, 7)):
        count, cents = random.randint(2, 24), round(usual_price * random.uniform(14, 26)) * 5
        code = f"{name[:2].upper()}-{random.randint(100, 999)}"
        lines.append(Line(code, name, f"{count} {unit}", _money(cents, currency), _money(count * cents, currency)))
        subtotal += count * cents
    return tuple(lines), subtotal


def _company(random: Random) -> Company:
    brand = random.choice(_STEMS) + random.choice(_BRAND_ENDINGS)
    return Company(
        name=f"{brand} {random.choice(_TRADES)} {random.choice(_LEGAL_FORMS)}",
        address=_address(random),
        phone=f"Tel. {random.randint(201, 989)} 555 01{random.randrange(100):02}",
        email=f"info@{brand.lower()}.example",
    )


def _address(random: Random) -> tuple[str, ...]:
    street = f"{random.randint(1, 240)} {random.choice(_STREETS)} {random.choice(('Road', 'Street', 'Lane'))}"
    return street, f"{_town(random)} {random.randint(10000, 99999)}"


def _town(random: Random) -> str:
    return random.choice(_STEMS) + random.choice(_TOWN_ENDINGS)


def _date(day: date, pattern: str) -> str:
    return day.strftime(pattern.format(month=_MONTHS[day.month - 1]))


def _money(cents: int, currency: str) -> str:
    return f"{currency}{cents // 100:,}.{cents % 100:02}"
