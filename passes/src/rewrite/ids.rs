//! The typed ids of this pass.

use lowtide_core::define_id;

define_id!(
    /// Names a rule of one [`Rules`](super::Rules).
    RuleId
);
define_id!(
    /// Names a variable of one rule.
    Var
);
define_id!(
    /// Names an operator of one [`OperatorTable`](super::egraph::OperatorTable).
    OperatorId
);

impl Var {
    /// `?out`, which stands for the whole match. The file's options follow it, and then the rule's own variables.
    pub const OUT: Self = Self(0);
}
