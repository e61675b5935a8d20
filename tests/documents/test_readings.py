from datetime import date
from decimal import Decimal

import pytest
from babel.dates import format_date
from babel.numbers import format_currency
from hypothesis import given, settings
from hypothesis import strategies as st

from unet.documents.readings import amount_readings, date_readings

LOCALES = ["en_US", "en_GB", "en_IN", "de_DE", "de_CH", "fr_FR", "es_ES", "pt_BR", "nl_NL", "pl_PL", "ru_RU", "ja_JP"]


@pytest.mark.parametrize(
    ("text", "point", "comma"),
    [
        ("1,234", "1234", "1.234"),
        ("RM12.50", "12.50", None),
        ("Total:1.234,50€", None, "1234.50"),
        ("12", "12", "12"),
        ("0,125", None, "0.125"),
        ("1,23,456.00", "123456", None),
        ("Rs.50", "50", "50"),
        ("$.50", "0.50", None),
        ("12,- €", "12", "12"),
        ("(12.50)", "-12.50", None),
        ("12.50-", "-12.50", None),
        ("RM-0.02", "-0.02", None),
        ("Total - 12.50", "12.50", None),
        ("Sub-tot 12.50", "12.50", None),
        ("RM", None, None),
        ("2 x 12.50", None, None),
        ("12.03.2018", None, None),
        ("1,2,3", None, None),
    ],
)
def test_amounts(text, point, comma):
    assert amount_readings(text) == {mark: Decimal(each) for mark, each in {".": point, ",": comma}.items() if each}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("05/11/13", {"DMY": "2013-11-05", "MDY": "2013-05-11", "YMD": "2005-11-13"}),
        ("Date:25/12/20188:13:39", {"DMY": "2018-12-25"}),
        ("2018-03-04T10:00:00", {"YMD": "2018-03-04"}),
        ("05MAR18 10:30", {"DMY": "2018-03-05"}),
        ("August 3rd , 2014", {"MDY": "2014-08-03"}),
        ("le 1er AOUT 2014", {"DMY": "2014-08-01"}),
        ("20180304", {"YMD": "2018-03-04"}),
        ("30/02/2018", {}),
        ("12 boxes 18", {}),
        ("March 2018", {}),
        ("01.05.14-31.05.14", {}),
    ],
)
def test_dates(text, expected):
    assert {order: each.isoformat() for order, each in date_readings(text).items()} == expected


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.dates(date(1970, 1, 1), date(2060, 1, 1)),
    st.decimals(-(10**7), 10**7, places=2),
    st.sampled_from(LOCALES),
    st.sampled_from(["short", "medium", "long", "full"]),
)
def test_what_a_locale_prints_is_among_the_readings(day, amount, locale, style):
    assert day in date_readings(format_date(day, style, locale)).values()
    assert set(amount_readings(format_currency(amount, "EUR", locale=locale)).values()) == {amount}
