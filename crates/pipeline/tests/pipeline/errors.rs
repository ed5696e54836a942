//! Each mistake is refused with a message that names the function and the cause.

use manylane_pipeline::*;

use crate::machine;

/// `g` is a stencil of `f`, which scales the input.
struct Parts {
    f: Func,
    g: Func,
    input: ImageParam,
    r: RDom,
}

#[track_caller]
fn check(expected: &str, build: impl FnOnce(&Parts, [Var; 3]) -> Result<Func>) {
    let [x, y, i] = vars(["x", "y", "i"]);
    let input = ImageParam::new(Type::F32, 2, "input");
    let f = Func::define("f", (x, y), input.at((x, y)) * 2).unwrap();
    let g = Func::define("g", (x, y), f.at((x, y)) + f.at((x, y + 2))).unwrap();
    let parts = Parts { f, g, input, r: RDom::new([(0, 10), (0, 10)]).unwrap() };
    let outcome =
        build(&parts, [x, y, i]).and_then(|output| Program::new(&[output])?.check(&machine()));
    let message = outcome.expect_err(expected).to_string();
    assert!(message.contains(expected), "{message}");
}

#[test]
fn wrong_definitions() {
    check("definition of h: 300 does not fit in uint8", |_, [x, ..]| {
        Func::define("h", x, cast::<u8>(x) + 300)
    });
    check("f has 2 dimensions, but is given 1", |p, [x, ..]| Func::define("h", x, p.f.at(x)));
    check("coordinate 0 of f has type float32", |p, [x, ..]| {
        Func::define("h", x, p.f.at((x * 0.5, 0)))
    });
    check("a definition of h uses y", |_, [x, y, _]| Func::define("h", x, x + y));
    check("has x twice", |_, [x, ..]| Func::define("h", (x, x), 1));
    check("the pure definition of h uses an RDom", |p, [x, ..]| Func::define("h", x, p.r.x()));
    check("h is used before it is defined", |_, [x, ..]| {
        Func::define("k", x, Func::new("h").at(x))
    });
    check("f cannot be updated after", |p, [x, y, _]| p.f.add((x, y), 1).cloned());
    check("g is float32, but its update is int32", |p, [x, y, _]| p.g.set((x, y), x).cloned());
    check("must read g with x there too", |p, [x, y, _]| {
        p.g.set((x, y), p.g.at((x + 1, y))).cloned()
    });
    check("have types uint8 and int32", |_, [x, ..]| {
        Func::define("h", x, select(lt(x, 0), cast::<u8>(x), x))
    });
    check("may use only constants", |_, [x, ..]| RDom::new([(0, x)]).map(|_| Func::new("h")));
    check("operations deep", |_, [x, ..]| {
        Func::define("h", x, (0..30_000).fold(Expr::from(x), |e, _| e ^ x))
    });
    check("h accesses input at a coordinate that has no bounds, in dimension 0", |p, [x, ..]| {
        Func::define("h", x, p.f.at((cast::<i32>(p.input.at((x, 0))), 0)))?.compute_root().cloned()
    });
}

#[test]
fn illegal_schedules() {
    check("cannot schedule g: there is no loop over i", |p, [.., i]| p.g.parallel(i).cloned());
    check("there is already a loop over y", |p, [x, y, _]| p.g.split(x, x, y, 4).cloned());
    check("must be positive", |p, [x, _, i]| p.g.split(x, x, i, 0).cloned());
    check("cannot `vectorize` the loop of g over x", |p, [x, ..]| p.g.vectorize(x).cloned());
    check("g cannot be computed at f.x", |p, [x, y, _]| {
        p.f.compute_root()?;
        Func::define("h", (x, y), p.g.compute_at(&p.f, x)?.at((x, y)))
    });
    check("f cannot be computed at g.i: g has no loop over i", |p, [.., i]| {
        p.f.compute_at(&p.g, i).map(|_| p.g.clone())
    });
    check("g is computed inline, so it has no loops", |p, [x, y, _]| {
        p.f.compute_at(&p.g, y)?;
        Func::define("h", (x, y), p.g.at((x, y)))
    });
    check("f cannot be computed at g.y: h uses it outside that loop", |p, [x, y, _]| {
        p.f.compute_at(p.g.compute_root()?, y)?;
        Func::define("h", (x, y), p.g.at((x, y)) + p.f.at((x, y)))
    });
    check("f is stored inside the loop that computes it", |p, [x, y, _]| {
        p.f.compute_at(&p.g, y)?.store_at(&p.g, x).map(|_| p.g.clone())
    });
    check("f is stored outside the `parallel` loop over y", |p, [_, y, _]| {
        p.f.store_root()?.compute_at(&p.g, y)?;
        p.g.parallel(y).cloned()
    });
    check("f is computed inline, so it has no loop for `parallel`", |p, [_, y, _]| {
        p.f.parallel(y).map(|_| p.g.clone())
    });
    check(
        "the bound of f is too small in dimension 1: 0 to 9 is needed, but it has 0 to 7",
        |p, [_, y, _]| {
            p.f.compute_root()?.bound(y, 0, 8)?;
            p.g.bound(y, 0, 8).cloned()
        },
    );
}

#[test]
fn updates_keep_their_order() {
    let update = |p: &Parts, x: Var| Ok(p.g.add((x, 0), p.input.at((p.r.x(), p.r.y())))?.update(0));
    let refused = |expected, apply: fn(Stage, [Var; 2], [Var; 3]) -> Result<()>| {
        check(expected, |p, vars| {
            apply(update(p, vars[0])?, [p.r.x().into(), p.r.y().into()], vars).map(|()| p.g.clone())
        });
    };
    refused("cannot schedule g.update(0): `parallel`", |stage, [rx, _], _| {
        stage.parallel(rx).map(drop)
    });
    refused("is a race", |stage, [rx, _], _| stage.vectorize_by(rx, 4).map(drop));
    refused("could change the result; use rfactor", |stage, [rx, ry], _| {
        stage.reorder([ry, rx]).map(drop)
    });
    refused("could change the result; use rfactor", |stage, [rx, ry], [.., i]| {
        stage.fuse(ry, rx, i).map(drop)
    });
    refused("apply the update twice", |stage, _, [x, _, i]| {
        stage.split_with(x, x, i, 4, TailStrategy::ShiftInwards).map(drop)
    });
    check("cannot rfactor g.update(0): each value must be", |p, [x, y, i]| {
        p.g.set((x, y), p.g.at((x, y)) * 2 + p.r.x())?.update(0).rfactor(&[(p.r.x().into(), i)])
    });
}
