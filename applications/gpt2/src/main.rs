//! Continues a text with GPT-2.

mod download;
mod model;

use std::error::Error;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use accel::*;
use clap::Parser;
use model::{Cache, Model, sample};
use tokenizers::{DecodeOptions, EncodeOptions};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

/// Continues a text with GPT-2.
#[derive(Parser)]
struct Arguments {
    #[arg(default_value = "The best way to learn a language is")]
    prompt: String,
    /// A folder with config.json, tokenizer.json and model.safetensors [default: distilbert/distilgpt2, a download of 353 MB]
    #[arg(long)]
    model: Option<PathBuf>,
    /// How many tokens to add
    #[arg(long, default_value_t = 60)]
    tokens: u16,
    /// 0 always takes the likeliest token
    #[arg(long, default_value_t = 0.8)]
    temperature: f32,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Saves the tokens and the logits after the prompt as a .safetensors file, for reference.py
    #[arg(long)]
    logits: Option<PathBuf>,
}

fn main() -> ExitCode {
    match generate_text(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

/// The number of heads, and the token that ends a text.
fn read_config(path: &Path) -> Outcome<(usize, i64)> {
    let config: serde_json::Value = serde_json::from_slice(&std::fs::read(path)?)?;
    let heads = config["n_head"].as_u64().filter(|&heads| heads > 0).ok_or("it has no `n_head`")?;
    Ok((heads as usize, config["eos_token_id"].as_i64().ok_or("it has no `eos_token_id`")?))
}

fn generate_text(arguments: Arguments) -> Outcome {
    let Arguments { prompt, model, tokens: count, temperature, seed, logits: saved } = arguments;
    let folder = model.map_or_else(download::distilgpt2, Ok)?;
    let in_file = |name, why: &dyn Error| format!("`{}`: {why}", folder.join(name).display());
    let (heads, end) =
        read_config(&folder.join("config.json")).map_err(|why| in_file("config.json", &*why))?;
    let tokenizer = tokenizers::from_file(folder.join("tokenizer.json"))
        .map_err(|why| in_file("tokenizer.json", &*why))?;
    let model = Model::new(&Safetensors::open(folder.join("model.safetensors"))?, heads)?;

    let encoded = tokenizer
        .encode(&prompt[..], &EncodeOptions::default())
        .wait()
        .map_err(|why| why.to_string())?;
    let mut tokens = Vec::from_iter(encoded.iter().flat_map(|own| own.ids()).copied());
    if tokens.is_empty() {
        tokens.push(end as u32);
    }
    let (given, total) = (tokens.len(), tokens.len() + usize::from(count));
    if total > model.context {
        return Err(format!(
            "{total} tokens are more than the model's context of {}",
            model.context
        )
        .into());
    }

    let mut cache = run(model.cache(total))?;
    let step = run1(move |cache: Cache, token: Acc<i64, Dim0>, at: Acc<i64, Dim0>| {
        model.step(cache, token, at)
    })?;
    let draw = run1(|logits: Acc<f32, Dim1>, temperature: Acc<f32, Dim0>, at: Acc<i64, Dim0>| {
        sample(logits, temperature, |k| Random::new(seed).stream(at.the()).uniform(k))
    })?;
    // Attention has kernels for several lengths, which would otherwise be compiled in mid-sentence.
    (0..total as i64).try_for_each(|at| step.warm_up((&cache, 0i64, at)))?;
    let (mut shown, mut times) = (0, Vec::new());
    for at in 0..total {
        let start = Instant::now();
        let (next, logits) = step.call((cache, i64::from(tokens[at]), at as i64))?;
        cache = next;
        if let Some(path) = saved.as_ref().filter(|_| at + 1 == given) {
            let prompt = Vector::from(&tokens[..]);
            SafetensorsWriter::new()
                .tensor("tokens", &prompt)
                .tensor("logits", &logits)
                .save(path)?;
        }
        if at + 1 < given {
            continue;
        }
        let token = draw.call((&logits, temperature, at as i64))?.item()?;
        times.push(start.elapsed());
        let is_last = token == end || tokens.len() == total;
        tokens.extend((!is_last).then_some(token as u32));
        let text =
            tokenizer.decode(&tokens, &DecodeOptions::default()).map_err(|why| why.to_string())?;
        // A token may end in the middle of a character.
        let whole =
            if is_last { &text } else { text.trim_end_matches(char::REPLACEMENT_CHARACTER) };
        write!(std::io::stdout(), "{}", whole.get(shown..).unwrap_or(""))?;
        std::io::stdout().flush()?;
        shown = whole.len();
        if is_last {
            break;
        }
    }
    times.sort();
    println!();
    eprintln!("the median token took {:.1?} on {:?}", times[times.len() / 2], Backend::from_env()?);
    Ok(())
}
