//! The allocator, which counts the bytes on the heap.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::sync::OnceLock;

use mimalloc::MiMalloc;

thread_local! {
    /// The bytes that this thread has allocated less those that it has freed, and the most since the last look.
    static COUNT: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

static ON_EXHAUSTION: OnceLock<fn(usize) -> !> = OnceLock::new();

/// An allocator that counts, and under which planning is a quarter faster than under the system's. Runs measure the
/// heap only in a program that has installed it:
///
/// ```
/// #[global_allocator]
/// static ALLOCATOR: lowtide::run::CountingAllocator = lowtide::run::CountingAllocator;
/// ```
///
/// Each thread has its own count, so other threads do not disturb a measurement.
#[derive(Clone, Copy, Debug, Default)]
pub struct CountingAllocator;

impl CountingAllocator {
    /// Has `stop` end the process where an allocation of so many bytes fails, which would abort it. It must not allocate.
    #[doc(hidden)]
    pub fn on_exhaustion(stop: fn(usize) -> !) {
        ON_EXHAUSTION.get_or_init(|| stop);
    }
}

/// Counts a `block` of `bytes`, which takes the place of `freed` others.
fn counted(block: *mut u8, bytes: usize, freed: usize) -> *mut u8 {
    if !block.is_null() {
        let (now, peak) = COUNT.get();
        let now = now.wrapping_add_unsigned(bytes).wrapping_sub_unsigned(freed);
        COUNT.set((now, peak.max(now)));
    } else if let Some(stop) = ON_EXHAUSTION.get() {
        stop(bytes);
    }
    block
}

// SAFETY: every call goes to mimalloc as it came, and counting neither allocates nor unwinds.
#[allow(unsafe_code)]
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        counted(unsafe { MiMalloc.alloc(layout) }, layout.size(), 0)
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        counted(unsafe { MiMalloc.alloc_zeroed(layout) }, layout.size(), 0)
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        counted(unsafe { MiMalloc.realloc(block, layout, size) }, size, layout.size())
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { MiMalloc.dealloc(counted(block, 0, layout.size()), layout) }
    }
}

/// Whether the [`CountingAllocator`] is installed.
pub(super) fn is_counted() -> bool {
    let before = level();
    let _probe = std::hint::black_box(Box::new(0_u8));
    level() != before
}

/// This thread's bytes on the heap, from an arbitrary zero.
pub(super) fn level() -> isize {
    COUNT.get().0
}

/// The highest [`level`] since the last call.
pub(super) fn take_peak() -> isize {
    COUNT.replace((level(), level())).1
}
