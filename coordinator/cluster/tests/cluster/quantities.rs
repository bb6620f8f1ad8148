use berth_cluster::manifest::{Quantity, QuantityError};

const MAX: i64 = i64::MAX;

#[test]
fn every_spelling_is_exact() {
    let cases = [
        ("zero", "0", 0, 0),
        ("negative zero", "-0", 0, 0),
        ("plus sign", "+2", 2000, 2),
        ("millis", "250m", 250, 1),
        ("micros round up", "1001u", 2, 1),
        ("nanos round up", "1n", 1, 1),
        ("a fraction that no float holds", "0.29", 290, 1),
        ("no whole part", ".5", 500, 1),
        ("no fraction", "5.", 5000, 5),
        ("kilo", "1.5k", 1_500_000, 1500),
        ("mega", "300M", 300_000_000_000, 300_000_000),
        ("giga", "17G", 17_000_000_000_000, 17_000_000_000),
        ("tera", "1T", 10i64.pow(15), 10i64.pow(12)),
        ("peta", "1P", 10i64.pow(18), 10i64.pow(15)),
        ("exa, not an exponent", "1E", MAX, 10i64.pow(18)),
        ("kibi", "1Ki", 1_024_000, 1024),
        ("a binary fraction", "0.1Mi", 104_857_600, 104_858),
        ("a long binary fraction", "0.0009765625Ki", 1000, 1),
        ("just over it", "0.00097656250000000000000000000000000000000001Ki", 1001, 2),
        ("gibi", "1.5Gi", 1_610_612_736_000, 1_610_612_736),
        ("tebi", "1Ti", 1000 << 40, 1 << 40),
        ("pebi", "1Pi", 1000 << 50, 1 << 50),
        ("exbi", "7Ei", MAX, 7 << 60),
        ("exponent", "5e9", 5_000_000_000_000, 5_000_000_000),
        ("capital, signed exponent", "12E+2", 1_200_000, 1200),
        ("negative exponent", "15e-1", 1500, 2),
        ("past a float's precision", "9007199254740993", 9_007_199_254_740_993_000, (1 << 53) + 1),
        ("just below the limit", "9223372036854775806", MAX, MAX - 1),
        ("past 64 bits", "50E", MAX, MAX),
        ("exactly 2^63", "8Ei", MAX, MAX),
        ("past 128 bits", "1e2000000000", MAX, MAX),
        ("zero with a huge exponent", "0e2000000000", 0, 0),
        ("tiny but not zero", "1e-2000000000", 1, 1),
    ];
    for (case, text, millis, units) in cases {
        let quantity: Quantity = text.parse().unwrap();
        assert_eq!((quantity.millis(), quantity.units()), (millis, units), "{case}");
    }
}

#[test]
fn anything_else_is_refused() {
    for text in ["", ".", "Gi", "1K", "1GB", "1 Gi", "1e", "1e1.5", "1.2.3", "--1", "1,5", "1é"] {
        assert_eq!(text.parse::<Quantity>(), Err(QuantityError::Malformed(text.into())));
    }
    assert_eq!("-1m".parse::<Quantity>(), Err(QuantityError::Negative("-1m".into())));
}

#[test]
fn json_numbers_and_escapes_read_like_plain_strings() {
    for (json, millis) in [("0.29", 290), ("2", 2000), ("1e3", 1_000_000), (r#""\u0031m""#, 1)] {
        assert_eq!(serde_json::from_str::<Quantity>(json).unwrap().millis(), millis, "{json}");
    }
}
