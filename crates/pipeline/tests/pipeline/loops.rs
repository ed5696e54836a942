//! What lowering makes of a schedule: the loops, how much they compute, and what they store.

use expect_test::expect;
use fastrand::Rng;
use manylane_pipeline::*;
use manylane_pipelinegen::{Argument, Array, Case};

use crate::interpret::{Outcome, interpret};
use crate::machine;

/// A blur down the columns of something costly, with no input.
fn stencil() -> (Func, Func) {
    let [x, y] = vars(["x", "y"]);
    let costly = (0..12).fold(cast::<u32>(x + y), |value, _| (&value * 31) ^ (value >> 3));
    let f = Func::define("f", (x, y), costly).unwrap();
    let g = Func::define("g", (x, y), f.at((x, y - 1)) + f.at((x, y)) + f.at((x, y + 1))).unwrap();
    (f, g)
}

/// Runs over 16 by 64 points, knowing nothing of the buffer, and checks the result.
fn run(output: &Func) -> Result<Outcome> {
    let dims = vec![Dim { min: 0, extent: 16, stride: 1 }, Dim { min: 0, extent: 64, stride: 16 }];
    let arguments = vec![Argument::Array(Array { ty: Type::U32, dims, bytes: vec![0; 4096] })];
    let case = Case {
        arguments,
        facts: Facts::default(),
        ..Case::calling(&mut Rng::with_seed(0), output)
    };
    let run = interpret(&case)?;
    case.assert_result(&run.arguments, &machine(), "the stencil");
    Ok(run)
}

#[test]
fn a_sliding_window_computes_each_point_once_in_a_small_ring() -> Result<()> {
    let [(f, g), (window, slid), (whole, staged)] = [(); 3].map(|()| stencil());
    let y = Var::new("y");
    f.compute_at(&g, y)?;
    window.store_root()?.compute_at(&slid, y)?;
    whole.compute_root()?;
    let [repeated, slid, staged] = [g, slid, staged].map(|output| run(&output).unwrap());
    assert!(slid.instructions < repeated.instructions * 6 / 10);
    assert!(slid.instructions < staged.instructions * 12 / 10);
    // Four rows, and a margin.
    assert_eq!((slid.heap_bytes, staged.heap_bytes), (4 * 64 + 128, 66 * 64 + 128));
    Ok(())
}

/// `f` is stored once, or in each definition of `out`, and computed in both: directly, or through
/// a function that is.
#[test]
fn a_function_is_computed_in_each_definition_that_uses_it() -> Result<()> {
    let [x, y, yo] = vars(["x", "y", "yo"]);
    for choice in 0..12 {
        let (f, g) = stencil();
        let out = Func::define("out", (x, y), g.at((x, y)) + g.at((x, y + 1)))?;
        out.add((x, y), g.at((x + 1, y + 2)))?;
        out.split(y, yo, y, 8)?.update(0).split(y, yo, y, 16)?;
        match choice % 4 {
            0 => f.compute_at(&out, y)?,
            1 => f.compute_at(g.compute_at(&out, y)?, y)?,
            2 => f.compute_at(g.compute_at(&out, y)?.store_root()?, y)?,
            _ => g.compute_at(&out, x).and(f.compute_at(&out, y))?,
        };
        match choice / 4 {
            0 => f.store_root()?,
            1 => f.store_at(&out, yo)?,
            _ => &f,
        };
        run(&out).unwrap_or_else(|error| panic!("schedule {choice}: {error}"));
    }
    Ok(())
}

#[test]
fn a_row_of_any_length_is_allocated_once() -> Result<()> {
    let (f, g) = stencil();
    let y = Var::new("y");
    f.compute_at(&g, y)?;
    assert_eq!(run(&g).unwrap().allocations, 1);
    Ok(())
}

#[test]
fn a_fold_that_is_too_short_is_an_error() -> Result<()> {
    for (length, outcome) in
        [(3, None), (2, Some("f needs more than the 2 elements that dimension 1 is folded to"))]
    {
        let (f, g) = stencil();
        let y = Var::new("y");
        f.store_root()?.compute_at(&g, y)?.fold_storage(y, length)?;
        assert_eq!(run(&g).err().map(|error| error.to_string()).as_deref(), outcome);
    }
    Ok(())
}

#[test]
fn the_interior_has_no_clamps_or_tests() -> Result<()> {
    use Boundary::*;
    for boundary in [RepeatEdge, RepeatImage, MirrorImage, MirrorInterior, Constant(vec![0.into()])]
    {
        let x = Var::new("x");
        let input = ImageParam::new(Type::U8, 1, "input");
        let padded = boundary.around(&input)?;
        let blur = Func::define("blur", x, padded.at(x - 1) + padded.at(x / 2))?;
        let program = Program::new(&[blur.vectorize_by(x, 16)?.clone()])?;
        let module = program.lower("entry", &program.usual_facts(), &machine())?.module;
        let vectors: Vec<String> = module
            .functions
            .values()
            .filter(|it| it.name.contains("lanes"))
            .map(|it| it.to_string())
            .collect();
        let has = |word: &&str| vectors.iter().any(|it| it.contains(word));
        let is_plain = !["smin", "smax", "select", "ashr"].iter().any(has);
        // The loop, and its last vector.
        assert!(vectors.len() == 2 && is_plain, "{vectors:?}");
    }
    Ok(())
}

#[test]
fn loop_nests_and_automatic_schedules_print() -> Result<()> {
    let (f, g) = stencil();
    let [x, y, xi, yi] = vars(["x", "y", "xi", "yi"]);
    let program = Program::new(std::slice::from_ref(&g))?;
    expect![[r#"
        let g = pipeline.funcs()[0].clone();
        let yi = Var::fresh();
        let f = pipeline.funcs()[1].clone();

        let x = g.args()[0];
        let y = g.args()[1];
        g.compute_root()?.vectorize_by(x, 16)?.split_with(y, y, yi, 64, TailStrategy::GuardWithIf)?.parallel(y)?;
        f.compute_at(&g, yi)?.store_at(&g, y)?.vectorize_by(x, 16)?;
    "#]]
    .assert_eq(&program.automatic_schedule(&program.usual_facts(), &machine(), Syntax::Rust)?);
    g.tile([x, y], [xi, yi], [8, 4])?.vectorize(xi)?.parallel(y)?;
    f.store_at(&g, x)?.compute_at(&g, yi)?;
    expect![[r#"
        produce g:
          parallel y:
            for x:
              store f:
                for yi in [0, 3]:
                  produce f:
                    for y:
                      for x:
                        f(...) = ...
                  consume f:
                    vectorized xi in [0, 7]:
                      g(...) = ...
    "#]]
    .assert_eq(&Program::new(&[g])?.loop_nest(&machine())?);
    Ok(())
}

#[test]
fn the_automatic_schedule_stores_no_more_than_fits() -> Result<()> {
    let [i, j] = vars(["i", "j"]);
    let points = ImageParam::new(Type::F32, 2, "points");
    let axis = RDom::new([(0, 16)])?.x();
    let other = RDom::new([(0, points.height())])?.x();
    let dot = Func::new("dot");
    dot.add((j, i), points.at((&axis, i)) * points.at((&axis, j)))?;
    let nearest = Func::define("nearest", i, argmax(dot.at((other, i)))?.remove(0))?;
    let dim = |extent, stride| DimFacts::exactly(Dim { min: 0, extent, stride });
    let shapes = [vec![dim(16, 1), dim(240_000, 16)], vec![dim(240_000, 1)]];
    let facts = Facts(shapes.map(ArgumentFacts::Buffer).into());
    let program = Program::new(&[nearest])?;
    let schedule = program.automatic_schedule(&facts, &machine(), Syntax::Python)?;
    assert!(schedule.contains(".compute_at(argmax, chunk)"), "{schedule}");
    let lowered = program.lower("entry", &facts, &machine())?;
    assert!(lowered.failures.iter().all(|it| !it.message.contains("storage")));
    Ok(())
}
