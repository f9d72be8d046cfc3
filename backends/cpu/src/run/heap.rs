//! Counts the bytes on the heap.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local! {
    /// The bytes that this thread has allocated less those that it has freed, and the most since the last look.
    static COUNT: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

/// The system's allocator, counted. Runs measure the heap only in a program that has installed it:
///
/// ```
/// #[global_allocator]
/// static ALLOCATOR: lowtide::run::CountingAllocator = lowtide::run::CountingAllocator;
/// ```
///
/// Each thread has its own count, so other threads do not disturb a measurement.
#[derive(Clone, Copy, Debug, Default)]
pub struct CountingAllocator;

fn counted(block: *mut u8, change: isize) -> *mut u8 {
    if !block.is_null() {
        let (now, peak) = COUNT.get();
        let now = now.wrapping_add(change);
        COUNT.set((now, peak.max(now)));
    }
    block
}

// SAFETY: every call goes to the system's allocator as it came, and counting neither allocates nor unwinds.
#[allow(unsafe_code)]
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        counted(unsafe { System.alloc(layout) }, layout.size() as isize)
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        counted(unsafe { System.alloc_zeroed(layout) }, layout.size() as isize)
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        counted(
            unsafe { System.realloc(block, layout, size) },
            size as isize - layout.size() as isize,
        )
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { System.dealloc(counted(block, -(layout.size() as isize)), layout) }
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
