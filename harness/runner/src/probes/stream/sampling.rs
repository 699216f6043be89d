//! A seed repeats an answer, and a request without one is sampled afresh.

use std::collections::BTreeSet;

use model::RuleKind;
use serde_json::json;

use crate::checks::wire::call::Call;
use crate::probes::form::Form;
use crate::probes::material::STORY;
use crate::probes::prober::{Got, Prober};

const MAX_DRAWS: usize = 4;

/// Batching can change what a seed draws, so these go alone.
pub async fn seeds(p: &Prober<'_>) -> Option<()> {
    for form in p.forms() {
        let name = format!("a request with a seed{form}");
        let sample = |seed: u32, temperature: f64| {
            let fields = json!({"seed": seed, "temperature": temperature, "top_k": 1000, "top_p": 1, "max_tokens": 6});
            p.write_as(form, STORY, fields)
        };
        // Code that asks whether there is a seed easily takes 0 for none.
        let first = repeats(p, &name, sample(0, 2.0), form).await?;
        if form == Form::Plain {
            let differs = |got: &Got| got.to_string() != first.to_string();
            let broken = "at temperature 2, another seed gives the same answer";
            p.eventually(RuleKind::Exact, &name, sample(2, 2.0), differs, broken).await;
            let broken = "temperature 2 is sampled as temperature 1 is";
            p.eventually(RuleKind::Ability, &name, sample(0, 1.0), differs, broken).await;
        }
    }
    Some(())
}

/// Other people's requests can change a draw too, so it is enough that two of a few answers agree.
async fn repeats(p: &Prober<'_>, name: &str, call: Call, form: Form) -> Option<Got> {
    let mut answers = BTreeSet::new();
    loop {
        let got = p.send(name, call.clone()).await?;
        let is_repeated = !answers.insert(got.to_string());
        if is_repeated || answers.len() == MAX_DRAWS {
            let broken = format!("the same seed gives another answer{form}: \"{got}\"");
            p.exact(&got, is_repeated, &broken);
            return Some(got);
        }
    }
}

/// Requests without a seed are sampled afresh. Chance may repeat an answer, so each gets a few tries.
pub async fn variety(p: &Prober<'_>) -> Option<()> {
    let sample = |temperature: f64, n: usize| {
        p.write(STORY, json!({"temperature": temperature, "n": n, "top_k": 1000, "top_p": 1, "max_tokens": 16}))
    };
    let again = async |name: &str, first: f64, then: f64, broken: &str| {
        let first = p.send(name, sample(first, 1)).await?;
        p.eventually(RuleKind::Ability, name, sample(then, 1), |got| got.text != first.text, broken)
            .await
    };
    let differ = |got: &Got| got.further_choices().any(|other| other.text != got.text);
    tokio::join!(
        again(
            "a request without a seed",
            2.0,
            2.0,
            "requests without a seed always get the same answer"
        ),
        again(
            "a request at temperature 0.9",
            0.0,
            0.9,
            "a request at temperature 0.9 is answered greedily"
        ),
        p.eventually(
            RuleKind::Ability,
            "a request with n = 2",
            sample(2.0, 2),
            differ,
            "the choices of one reply are all the same"
        ),
    );
    Some(())
}
