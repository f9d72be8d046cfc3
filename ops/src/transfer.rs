//! The copy of a value from one memory to another.

use crate::prelude::*;

/// The op of a node that copies its one operand, from any space, into the node's own.
pub const MOVE: &str = "lowtide.Move";

register_op!(
    OpDef::new(MOVE, 1..=1, |site| Ok(site.operand(0).into_iter().cloned().collect()))
        .move_between_spaces()
        .kernel(|_| Ok(Kernel::new(|call| call.set_output(0, call.input(0)?)).takes_packed()))
);
