//! GPT-2, one token at a time.
//!
//! A step takes the keys and the values of all earlier tokens, and gives them back with one more row
//! each. The caller moves them into the call, so that row is written in place.

use accel::*;

type V = Acc<f32, Dim1>;
type M = Acc<f32, Dim2>;

/// A pair of a weight and a bias.
#[derive(Clone)]
struct Affine<D>(Acc<f32, D>, V);

#[derive(Clone)]
struct Layer {
    first_norm: Affine<Dim1>,
    attend: Affine<Dim2>,
    mix: Affine<Dim2>,
    second_norm: Affine<Dim1>,
    expand: Affine<Dim2>,
    contract: Affine<Dim2>,
}

#[derive(Clone)]
pub struct Model {
    tokens: M,
    positions: M,
    layers: Vec<Layer>,
    last_norm: Affine<Dim1>,
    heads: usize,
    width: usize,
    /// The most tokens that it can attend to.
    pub context: usize,
}

/// For each layer, the keys and the values, by head and position.
pub type Cache = Vec<(Acc<f32, Dim3>, Acc<f32, Dim3>)>;

impl Affine<Dim1> {
    fn normalize(&self, x: &V) -> V {
        let centred = x - x.mean();
        &centred * (centred.powi(2).mean() + 1e-5).rsqrt() * &self.0 + &self.1
    }
}

impl Affine<Dim2> {
    fn apply(&self, x: V) -> V {
        (x.replicate(1, self.0.extent(1)) * &self.0).sum_axis(0) + &self.1
    }
}

fn gelu(x: Exp<f32>) -> Exp<f32> {
    let scale = (2.0 / std::f32::consts::PI).sqrt();
    0.5 * x * (1.0 + (scale * (x + 0.044715 * x * x * x)).tanh())
}

impl Model {
    /// The model in a file, whose weights stay where they are mapped.
    pub fn new(file: &Safetensors, heads: usize) -> Result<Model> {
        // A file has this prefix if it was saved with the model's head.
        let prefix = if file.shape("wte.weight").is_some() { "" } else { "transformer." };
        fn affine<D: Dim>(file: &Safetensors, name: String) -> Result<Affine<D>> {
            let (weight, bias) = (name.clone() + ".weight", name + ".bias");
            Ok(Affine(use_(file.get::<f32, D>(&weight)?), use_(file.get::<f32, Dim1>(&bias)?)))
        }
        let layer = |k: usize| {
            let name = |part| format!("{prefix}h.{k}.{part}");
            Ok(Layer {
                first_norm: affine(file, name("ln_1"))?,
                attend: affine(file, name("attn.c_attn"))?,
                mix: affine(file, name("attn.c_proj"))?,
                second_norm: affine(file, name("ln_2"))?,
                expand: affine(file, name("mlp.c_fc"))?,
                contract: affine(file, name("mlp.c_proj"))?,
            })
        };
        let exists = |k: &usize| file.shape(&format!("{prefix}h.{k}.ln_1.weight")).is_some();
        let positions: Matrix<f32> = file.get(&format!("{prefix}wpe.weight"))?;
        let [context, width] = positions.shape();
        Ok(Model {
            tokens: use_(file.get::<f32, Dim2>(&format!("{prefix}wte.weight"))?),
            positions: use_(positions),
            layers: (0..).take_while(exists).map(layer).collect::<Result<_>>()?,
            last_norm: affine(file, format!("{prefix}ln_f"))?,
            heads,
            width,
            context,
        })
    }

    /// A cache with room for `len` tokens.
    pub fn cache(&self, len: usize) -> Cache {
        let zeros = || fill([self.heads, len, self.width / self.heads], 0.0);
        self.layers.iter().map(|_| (zeros(), zeros())).collect()
    }

    /// Takes the token at `position`, and gives the new cache and the logits of the next token.
    pub fn step(
        &self,
        cache: Cache,
        token: Acc<i64, Dim0>,
        position: Acc<i64, Dim0>,
    ) -> (Cache, V) {
        let (heads, depth) = (self.heads, self.width / self.heads);
        let mut x = self.tokens.index_axis(0, token) + self.positions.index_axis(0, &position);
        let (mut next, seen) = (Cache::new(), &position + 1);
        for (layer, (keys, values)) in self.layers.iter().zip(cache) {
            let all = layer.attend.apply(layer.first_norm.normalize(&x)).reshape([3, heads, depth]);
            let [query, key, value] = [0, 1, 2].map(|k| all.index_axis(0, k));
            let keys = keys.update(1, &position, key.replicate(1, 1));
            let values = values.update(1, &position, value.replicate(1, 1));

            let [past_keys, past_values] = [&keys, &values].map(|own| own.slice(1, ..seen.clone()));
            let attended = amap(
                |(query, keys, values): (V, M, M)| {
                    let scores = keys.amap(|key| (key * &query).sum()) / (depth as f32).sqrt();
                    let weights = (&scores - scores.maximum()).exp();
                    (weights.replicate(1, depth) * values).sum_axis(0) / weights.sum()
                },
                (query, past_keys, past_values),
            );
            x = x + layer.mix.apply(attended.reshape([self.width]));
            let hidden = layer.expand.apply(layer.second_norm.normalize(&x)).map(gelu);
            x = x + layer.contract.apply(hidden);
            next.push((keys, values));
        }
        let x = self.last_norm.normalize(&x);
        (next, self.tokens.amap(|token| (token * &x).sum()))
    }
}

/// Draws one of the 40 likeliest tokens. At a `temperature` of 0 that is the likeliest.
pub fn sample(
    logits: V,
    temperature: Acc<f32, Dim0>,
    random: impl Fn(Exp<i64>) -> Exp<f32>,
) -> Acc<i64, Dim0> {
    let (best, tokens) = logits.top_k(40);
    // The greatest logit after Gumbel noise is a draw from their softmax.
    let noisy =
        best.imap(|[k], logit| logit - temperature.the() * (-random(k).max(1e-30).ln()).ln());
    tokens.index_axis(0, noisy.argmax())
}
