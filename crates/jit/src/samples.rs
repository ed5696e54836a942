//! Tuning a pipeline for an object, on arguments that are made from its estimates.

use std::time::Duration;

use manylane_pipeline::{Dim, Error, Input, Result, ensure};
use manylane_target::Features;

use super::ahead::usual_machine;
use super::external::Scratch;
use super::jit::Binding;
use super::{Accelerator, Argument, Pipeline, Target};

impl Pipeline {
    /// A pipeline whose [`artifact`](Pipeline::artifact)s for `target` have the fastest schedule
    /// that is found in this time. The target must run here, or be Hexagon, which is simulated.
    ///
    /// It is timed on the images that have been set. Any other, and each output, needs estimates.
    pub fn tuned_ahead(&self, budget: Duration, target: &Target) -> Result<Pipeline> {
        let (program, host) = match target.is_dsp() {
            true => {
                let mut host = Target::host();
                host.features |= target.features | Features::HVX;
                (self.program.on_dsp(), host)
            }
            false => (self.program.clone(), target.clone()),
        };
        ensure!(host.runs_on_host(), "code for `{target}` cannot be timed on this machine");
        let inputs = program.inputs().to_vec();
        let binding = |at: usize| match inputs.get(at) {
            Some(Input::Image(image)) => Binding::of(image).ok(),
            _ => None,
        };
        let parameters = program.parameters();
        let bindings = Vec::from_iter((0..parameters.len()).map(binding));
        let mut samples = Vec::new();
        for ((parameter, estimates), set) in
            parameters.iter().zip(program.estimates()).zip(&bindings)
        {
            let dim = |it: Option<[i32; 2]>| it.map(|[min, extent]| Dim { min, extent, stride: 0 });
            let dims: Option<Vec<Dim>> = estimates.into_iter().map(dim).collect();
            let sample =
                || Scratch::of_noise(parameter.ty, &dims.ok_or_else(|| unknown(&parameter.name))?);
            samples
                .push((set.is_none() && parameter.dimensions.is_some()).then(sample).transpose()?);
        }
        let mut arguments = Vec::new();
        for (at, (sample, set)) in samples.iter_mut().zip(&bindings).enumerate() {
            arguments.push(match (inputs.get(at), sample) {
                (Some(Input::Scalar(param)), _) => {
                    let bits = param.estimate().or(param.bits());
                    Argument::Scalar(param.ty(), bits.ok_or_else(|| unknown(param.name()))?)
                }
                (_, Some(sample)) => sample.view()?.into(),
                _ => set.as_ref().expect("it has no sample").view().into(),
            });
        }
        let (machine, device) = (usual_machine(&host)?, Accelerator::for_target(&host)?);
        let timed = Pipeline::with_externs(program, inputs.len(), machine, device)?;
        timed.compile()?;
        timed.tune(budget, arguments)?;
        let plan = timed.search().map(|it| it.plan()).unwrap_or_default();
        self.with_program(self.program.with_plan(plan), self.given)
    }
}

fn unknown(name: &str) -> Error {
    Error::new(format!("tuning needs a sample of {name}: give it estimates, or set it"))
}
