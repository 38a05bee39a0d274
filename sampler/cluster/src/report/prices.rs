//! What a GPU-hour costs, by the type of GPU.

#[derive(Debug, Clone, Default)]
pub struct Prices(Vec<(Vec<String>, f64)>);

impl Prices {
    /// From a text such as `H100=2.5,*=1`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let entry = |entry: &str| {
            let (name, price) = entry.split_once('=')?;
            let price =
                price.trim().parse().ok().filter(|it: &f64| it.is_finite() && *it >= 0.0)?;
            (name.trim() == "*" || !words(name).is_empty()).then(|| (words(name), price))
        };
        let mut prices = Vec::new();
        for text in text.split(',').filter(|it| !it.trim().is_empty()) {
            let (name, price) = entry(text).ok_or_else(|| {
                format!("{text:?} is no price. Write `H100=2.5,*=1`, with commas between the types, a point in each number and no currency")
            })?;
            if prices.iter().any(|(other, _)| *other == name) {
                return Err(format!("{text:?} is a second price for its type"));
            }
            prices.push((name, price));
        }
        Ok(Self(prices))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A name matches whole words of the type in their order, and the longest match wins.
    pub fn of(&self, gpu_type: &str) -> Option<f64> {
        let own = words(gpu_type);
        let matches = |name: &Vec<String>| {
            let mut rest = own.iter();
            name.iter().all(|word| rest.any(|it| it == word))
        };
        let matching = self.0.iter().rev().filter(|(name, _)| matches(name));
        matching.max_by_key(|(name, _)| name.concat().len()).map(|(_, price)| *price)
    }
}

fn words(text: &str) -> Vec<String> {
    text.split(|it: char| !it.is_alphanumeric())
        .filter(|it| !it.is_empty())
        .map(str::to_lowercase)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_matches_whole_words_and_the_longest_wins() {
        let prices = Prices::parse("A10=1, a100 = 2,A100 80GB=3,").unwrap();
        let types = ["NVIDIA A10", "NVIDIA A100-SXM4-40GB", "a100_80gb_pcie", "A1000"];
        assert_eq!(types.map(|it| prices.of(it)), [Some(1.0), Some(2.0), Some(3.0), None]);
        assert_eq!(prices.of("NVIDIA A100-SXM4-80GB"), Some(3.0));
        assert_eq!(Prices::parse("*=4,T4=1").unwrap().of(""), Some(4.0));
        for wrong in ["H100=2,5", "H100=$2", "=1", "A=1,a=2", "A=-1", "A=inf"] {
            assert!(Prices::parse(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn two_prices_without_a_comma_are_refused_and_never_taken_for_one_name() {
        for wrong in ["H100=2.5 A100=1.2,*=1", "H100=2.5;A100=1.2"] {
            assert!(Prices::parse(wrong).is_err_and(|it| it.contains("commas")), "{wrong}");
        }
    }
}
