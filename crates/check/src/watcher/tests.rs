//! The record keeps two stamps a cell. It must find just the races that the whole history shows.

use manylane_ir::{AddressSpace, Span};

use super::HookCall;
use crate::manifest::{Access, Action, Initialized, Manifest, Object, Site, SizeSource};
use crate::{ArgumentMemory, Session, WorkItems};

const GROUP: u32 = 4;
const SUB_GROUP: u32 = 2;
const ARRIVE: u32 = 2;
const SUB_GROUP_BARRIER: u32 = 3;

/// Its sites are a read, a write, and the two barriers.
fn manifest(space: AddressSpace) -> Manifest {
    let access = |is_write| {
        let initialized = Initialized::None;
        let bytes = Some(4);
        Action::Access(Access { initialized, is_write, is_atomic: false, is_local: false, bytes })
    };
    let barrier = Action::Arrive { is_barrier: true };
    let actions = [access(false), access(true), barrier, Action::WholeSubGroup];
    let name = String::new();
    let source = SizeSource::Argument(0);
    Manifest {
        objects: vec![Object { name, space, source, grain: 4, is_written: true }],
        sites: actions.map(|action| Site { action, place: 0 }).into(),
        places: vec![Span::NONE],
        has_sub_group_barriers: true,
        ..Manifest::default()
    }
}

struct Earlier {
    is_write: bool,
    /// A bit for each work-item of the present group whose next access comes after this one.
    ordered_for: u32,
    item: Option<u32>,
}

/// Plays random steps until one races, and says whether one did.
fn play(seed: u64, space: AddressSpace, flag: u64) -> bool {
    let manifest = manifest(space);
    let mut random = fastrand::Rng::with_seed(seed);
    let work_items = WorkItems {
        dimensions: 1,
        offset: [0; 3],
        global_size: [2 * u64::from(GROUP), 1, 1],
        local_size: [GROUP.into(), 1, 1],
        sub_group_size: SUB_GROUP,
    };
    let memory = [ArgumentMemory { range: 64..68, address: 64 }];
    let session = Session::new(
        &manifest,
        work_items,
        &memory,
        &|_| unreachable!(),
        crate::Surroundings::NOTHING,
        1,
    )
    .unwrap();
    let mut watcher = session.watcher();
    let mut history = Vec::<Earlier>::new();
    for group in 0..2 {
        watcher.begin_group(group);
        history.retain(|_| space == AddressSpace::Global);
        history.iter_mut().for_each(|earlier| (earlier.ordered_for, earlier.item) = (0, None));
        for step in 0..random.u64(..12) {
            let item = random.u32(..GROUP);
            let flags = random.u64(1..4);
            let mut observe = |site, item, operand| {
                watcher.observe(HookCall { site, item, object: 0, offset: 0, operand })
            };
            let (site, members) = match random.u8(..8) {
                0 => (ARRIVE, 0..GROUP),
                1..4 => (SUB_GROUP_BARRIER, item / SUB_GROUP * SUB_GROUP..(item | 1) + 1),
                kind => {
                    let is_write = kind == 4;
                    let races = history.iter().any(|earlier| {
                        (is_write || earlier.is_write) && earlier.ordered_for >> item & 1 == 0
                    });
                    let value = 100 * group + step;
                    assert_eq!(observe(is_write.into(), item, value), !races, "seed {seed}");
                    if races {
                        return true;
                    }
                    history.push(Earlier { is_write, ordered_for: 1 << item, item: Some(item) });
                    continue;
                }
            };
            members.clone().for_each(|item| assert!(observe(site, item, flags)));
            for earlier in history.iter_mut().filter(|_| flags & flag != 0) {
                if earlier.item.is_some_and(|item| members.contains(&item)) {
                    members.clone().for_each(|item| earlier.ordered_for |= 1 << item);
                }
            }
        }
        watcher.end_group();
    }
    false
}

#[test]
fn the_first_race_is_found_and_nothing_before_it() {
    for (space, flag) in [(AddressSpace::Local, 1), (AddressSpace::Global, 2)] {
        let racing = (0..20_000).filter(|&seed| play(seed, space, flag)).count();
        assert!((2000..18_000).contains(&racing), "{racing}");
    }
}
