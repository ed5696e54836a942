//! Cuts a launch into boxes for threads to take, and chooses a local size where none is given.

use manylane_ir::abi::Tile;

/// Boxes that cover a larger one, numbered with x varying fastest.
pub struct Tiling {
    whole: Tile,
    tile_size: [u64; 3],
    counts: [u64; 3],
}

impl Tiling {
    /// About `wanted` tiles, whose bounds are multiples of `granule` if the start of `whole` is. Rows
    /// are cut last, because long ones stream through the cache and have few edges.
    pub fn new(whole: &Tile, granule: [u64; 3], mut wanted: u64) -> Tiling {
        let size = size_of(whole);
        let mut tiling = Tiling { whole: *whole, tile_size: size, counts: [1; 3] };
        for axis in (0..3).rev() {
            if wanted > 1 {
                let granules = size[axis].div_ceil(granule[axis]);
                tiling.tile_size[axis] = (granules / wanted).max(1) * granule[axis];
                tiling.counts[axis] = size[axis].div_ceil(tiling.tile_size[axis]);
                wanted = wanted.div_ceil(tiling.counts[axis]);
            }
        }
        tiling
    }

    pub fn count(&self) -> usize {
        self.counts.iter().product::<u64>() as usize
    }

    pub fn tile(&self, index: usize) -> Tile {
        let mut rest = index as u64;
        let mut tile = self.whole;
        for axis in (0..3).filter(|&axis| self.counts[axis] > 1) {
            tile.start[axis] += rest % self.counts[axis] * self.tile_size[axis];
            tile.end[axis] =
                tile.end[axis].min(tile.start[axis].saturating_add(self.tile_size[axis]));
            rest /= self.counts[axis];
        }
        tile
    }
}

fn size_of(tile: &Tile) -> [u64; 3] {
    std::array::from_fn(|axis| tile.end[axis] - tile.start[axis])
}

pub fn items_in(tile: &Tile) -> f64 {
    size_of(tile).iter().map(|&size| size as f64).product()
}

/// The least granule that keeps to both.
pub fn common_granule(a: [u64; 3], b: [u64; 3]) -> [u64; 3] {
    std::array::from_fn(|axis| num_integer::lcm(a[axis], b[axis]))
}

/// How many times as long as an even share the busiest thread takes, over so many equal pieces.
pub fn imbalance(pieces: f64, threads: usize) -> f64 {
    let share = pieces / threads as f64;
    share.ceil() / share
}

/// A local size that divides the global size, fills vectors along x, and leaves groups for each
/// thread. Kernels that leave the choice to us have often only seen GPUs, so it is small.
pub fn choose_local_size(global_size: [u64; 3], threads: u64) -> [u64; 3] {
    const WIDEST_GANG: u64 = 64;
    const MOST_ITEMS: u64 = 256;
    let items = global_size.iter().fold(1, |items, &size| size.saturating_mul(items));
    let mut room = (items / (4 * threads)).clamp(WIDEST_GANG, MOST_ITEMS);
    global_size.map(|size| {
        let divisors = (1..=room.min(size)).rev().filter(|&divisor| size.is_multiple_of(divisor));
        let whole_vectors = divisors.clone().find(|divisor| divisor.is_multiple_of(16));
        let chosen = whole_vectors.or(divisors.clone().next()).unwrap_or(1);
        room /= chosen;
        chosen
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tiles_cover_each_work_item_once_and_keep_to_the_granule() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let global = [random.u64(1..200), random.u64(1..12), random.u64(1..5)];
            let granule = [random.u64(1..40), random.u64(1..5), random.u64(1..3)];
            let whole = Tile { start: [0; 3], end: global };
            let coarser = common_granule(granule, [random.u64(1..30), random.u64(1..4), 1]);
            let slabs = Tiling::new(&whole, coarser, random.u64(1..5));
            let tiles = (0..slabs.count()).flat_map(|index| {
                let tiling = Tiling::new(&slabs.tile(index), granule, random.u64(1..100));
                (0..tiling.count()).map(move |index| tiling.tile(index))
            });
            let mut runs = vec![0; global.iter().product::<u64>() as usize];
            for Tile { start, end } in tiles {
                assert!(
                    (0..3).all(|axis| start[axis] < end[axis] && start[axis] % granule[axis] == 0)
                );
                for z in start[2]..end[2] {
                    for y in start[1]..end[1] {
                        let row = (z * global[1] + y) * global[0];
                        (start[0]..end[0]).for_each(|x| runs[(row + x) as usize] += 1);
                    }
                }
            }
            assert!(runs.iter().all(|&runs| runs == 1));
        }
    }

    #[test]
    fn local_sizes_divide_and_prefer_whole_vectors() {
        assert_eq!(choose_local_size([1 << 20, 1, 1], 2), [256, 1, 1]);
        assert_eq!(choose_local_size([1920, 1080, 1], 2), [240, 1, 1]);
        assert_eq!(choose_local_size([8, 1000, 3], 2), [8, 25, 1]);
        assert_eq!(choose_local_size([1009, 1, 1], 2), [1, 1, 1]);
        assert_eq!(choose_local_size([256, 1, 1], 2), [64, 1, 1]);
    }
}
