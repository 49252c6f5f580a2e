//! What a detour's handler tells its stub.

#[repr(C)]
pub struct Next {
    result: u64,
    function: u64,
}

impl Next {
    /// The function returns straight to the stub's caller, so it can be cancelled and unwound as usual.
    pub fn jump_to(function: u64) -> Next {
        Next { result: 0, function }
    }

    pub fn return_with(result: u64) -> Next {
        Next { result, function: 0 }
    }
}
