//! Tells which of many points lie in an area, without going over every edge of its polygons for each.

use super::Area;

/// An edge's polygon, and its ends as longitude and latitude.
type Edge = (usize, [f64; 2], [f64; 2]);

pub(super) struct Sweep<'a> {
    area: &'a Area,
    /// The edges that reach into each of some equal bands of latitude.
    bands: Vec<Vec<Edge>>,
    south: f64,
    bands_a_degree: f64,
}

impl<'a> Sweep<'a> {
    pub fn of(area: &'a Area) -> Self {
        let polygons = if let Area::Polygons(polygons) = area { &polygons[..] } else { &[] };
        let rings =
            polygons.iter().enumerate().flat_map(|(number, rings)| rings.iter().map(move |ring| (number, ring)));
        let edges: Vec<Edge> = rings
            .flat_map(|(number, ring)| ring.iter().zip(ring.iter().cycle().skip(1)).map(move |(a, b)| (number, *a, *b)))
            .collect();
        // So many bands that an edge is in about five.
        let (bounds, climb) = (area.bounds(), edges.iter().map(|(_, a, b)| (a[1] - b[1]).abs()).sum::<f64>());
        let bands_a_degree = 4.0 * edges.len() as f64 / climb.max(1e-9);
        let mut sweep = Self { area, bands: Vec::new(), south: bounds.south, bands_a_degree };
        sweep.bands = vec![Vec::new(); sweep.band(bounds.north).min(4 * edges.len()) + 1];
        for edge @ (_, a, b) in edges {
            let [first, last] = [a[1].min(b[1]), a[1].max(b[1])].map(|lat| sweep.band(lat).min(sweep.bands.len() - 1));
            sweep.bands[first..=last].iter_mut().for_each(|band| band.push(edge));
        }
        sweep
    }

    fn band(&self, lat: f64) -> usize {
        ((lat - self.south) * self.bands_a_degree) as usize
    }

    /// Whether the area holds a latitude and longitude, in any longitude convention. Points of one row share their work.
    pub fn tester(&self) -> impl FnMut(f64, f64) -> bool {
        let (mut last_lat, mut limits) = (f64::NAN, Vec::new());
        move |lat, lon| {
            if let Area::Box(bbox) = self.area {
                return bbox.holds_lat(lat) && bbox.holds_lon(lon);
            }
            if lat != last_lat {
                (last_lat, limits) = (lat, self.limits_along(lat));
            }
            [lon, lon - 360.0, lon + 360.0].iter().any(|&lon| limits.partition_point(|&limit| limit <= lon) % 2 == 1)
        }
    }

    /// Where the area begins and ends, from west to east. A polygon lies between every other pair of its crossings.
    fn limits_along(&self, lat: f64) -> Vec<f64> {
        let band = &self.bands[self.band(lat).min(self.bands.len() - 1)];
        let crossed = band.iter().filter(|(_, a, b)| (a[1] > lat) != (b[1] > lat));
        let mut crossings: Vec<_> =
            crossed.map(|&(polygon, a, b)| (polygon, a[0] + (lat - a[1]) / (b[1] - a[1]) * (b[0] - a[0]))).collect();
        crossings.sort_unstable_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        let stretches = crossings.as_chunks_mut::<2>().0;
        stretches.sort_unstable_by(|a, b| a[0].1.total_cmp(&b[0].1));
        let mut limits = Vec::<f64>::new();
        for &mut [(_, west), (_, east)] in stretches {
            match limits.last_mut().filter(|end| **end >= west) {
                Some(end) => *end = end.max(east),
                None => limits.extend([west, east]),
            }
        }
        limits
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_point_is_inside_if_a_ray_crosses_some_polygon_an_odd_number_of_times(
            polygons in prop::collection::vec(prop::collection::vec(prop::collection::vec([-9..9i8, -9..9i8], 3..12), 1..3), 1..4),
        ) {
            let in_degrees = |ring: &Vec<[i8; 2]>| ring.iter().map(|corner| corner.map(f64::from)).collect::<Vec<_>>();
            let polygons: Vec<Vec<_>> = polygons.iter().map(|rings| rings.iter().map(in_degrees).collect()).collect();
            let area = Area::polygons(polygons.clone()).unwrap();
            let sweep = Sweep::of(&area);
            let mut holds = sweep.tester();
            for (lat, lon) in (-10..10).flat_map(|lat| (-10..10).map(move |lon| (f64::from(lat), f64::from(lon) + 0.37))) {
                let crosses = |a: &[f64; 2], b: &[f64; 2]| (a[1] > lat) != (b[1] > lat) && lon < a[0] + (lat - a[1]) / (b[1] - a[1]) * (b[0] - a[0]);
                let crossings = |ring: &Vec<_>| (0..ring.len()).filter(|&at| crosses(&ring[at], &ring[(at + 1) % ring.len()])).count();
                let inside = polygons.iter().any(|rings| rings.iter().map(crossings).sum::<usize>() % 2 == 1);
                prop_assert_eq!(holds(lat, lon), inside);
                prop_assert_eq!(holds(lat, lon + 360.0), inside);
            }
        }
    }
}
