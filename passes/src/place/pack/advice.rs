use super::problem::Problem;
use oorandom::Rand32;
pub struct Advice {
    pub priorities: Vec<f32>,
    pub failures: Vec<f32>,
    pub random: Rand32,
}
impl Advice {
    pub fn new(problem: &Problem, a: f32, seed: u64) -> Self {
        let priorities = problem
            .items
            .iter()
            .map(|item| 1.0 + libm::logf(item.span().len() as f32) + a * libm::logf(item.size as f32))
            .collect();
        Self {
            priorities,
            failures: vec![(0_f32); problem.sections],
            random: Rand32::new(seed + (0_f32) as u64 * 1000),
        }
    }
    pub fn promote(&mut self, item: usize, most: f32) {
        self.priorities[item] += most * self.random.rand_float();
    }
}
