//! Scopes: what gives a tag to the calling code's allocations, in place of their stream's.
//!
//! A scope names a plain tag, a model or both, and belongs to a thread or to a frame. The innermost plain tag
//! and the innermost model count together, as a [`Blend`].

use std::cell::{Cell, RefCell};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use super::naming;
use super::tag::frames::{self, Place};
use super::tag::{Blend, Held, Role, TagId};
use crate::detours;
use crate::error::{Error, Result};

static FRAME_SCOPES: frames::Scopes<Scope> = frames::Scopes::new();

thread_local! {
    /// What the thread's own scopes come to.
    static OF_THREAD: Cell<Resolved> = const { Cell::new(Resolved::NONE) };
    /// The last that frames had a part in, so that their blend is seldom looked up.
    static WITH_FRAMES: Cell<Resolved> = const { Cell::new(Resolved::NONE) };
    static PUSHED: RefCell<Vec<Pushed>> = const { RefCell::new(Vec::new()) };
}

/// Keeps a model awake for as long as it lives.
pub(crate) trait Stay: Send + Sync {
    fn number(&self) -> u64;
    /// Whether it has begun, after waiting for so long at most.
    fn await_turn(&self, at_most: Duration) -> Result<bool>;
    /// Says that only carried scopes are left of it, which can end whatever its own thread waits for.
    fn hand_on(&self);
}

/// A stay, for the code that has asked for it.
struct OwnStay(Arc<dyn Stay>);

impl Drop for OwnStay {
    fn drop(&mut self) {
        if Arc::strong_count(&self.0) > 1 {
            self.0.hand_on();
        }
    }
}

/// Its last copy may make driver calls as it is dropped, so no lock may be held then.
#[derive(Clone, Default)]
pub(crate) struct Scope {
    plain: Option<Arc<Held>>,
    /// With `TagId::NONE`, it hides the models around it.
    model: Option<(TagId, Role)>,
    own: Option<Arc<OwnStay>>,
    carried: Vec<Arc<dyn Stay>>,
}

struct Pushed {
    scope: Scope,
    outer: Resolved,
    /// The scopes of frames that lie around it. Any other that is on the stack lies within it.
    hidden: Vec<usize>,
}

#[derive(Clone, Copy)]
struct Resolved {
    parts: Blend,
    tag: TagId,
}

impl Resolved {
    const NONE: Self = Self {
        parts: Blend { model: TagId::NONE, role: Role::Working, plain: TagId::NONE },
        tag: TagId::NONE,
    };

    fn of(parts: Blend) -> Self {
        Self { parts, tag: parts.tag() }
    }
}

impl Scope {
    pub(crate) fn of_tag(name: &str) -> Result<Self> {
        Ok(Self { plain: Some(Arc::new(naming::hold(name)?)), ..Self::default() })
    }

    pub(crate) fn of_model(model: TagId, role: Role, stay: Arc<dyn Stay>) -> Self {
        Self { model: Some((model, role)), own: Some(Arc::new(OwnStay(stay))), ..Self::default() }
    }

    pub(crate) fn outside_models() -> Self {
        Self { model: Some((TagId::NONE, Role::Working)), ..Self::default() }
    }

    /// One scope that stands for all those around the calling code, to be opened where its work goes on.
    pub(crate) fn present() -> Option<Self> {
        let (Blend { model, role, plain }, mut carried) = (resolve().parts, Vec::new());
        let _ = PUSHED.try_with(|all| {
            all.borrow().iter().for_each(|each| carried.extend(each.scope.all_stays().cloned()))
        });
        FRAME_SCOPES.walk(|_, scope| {
            carried.extend(scope.all_stays().cloned());
            ControlFlow::Continue(())
        });
        let plain = plain.hold().pop().map(Arc::new);
        (plain.is_some() || !carried.is_empty()).then_some(Self {
            plain,
            model: Some((model, role)),
            own: None,
            carried,
        })
    }

    pub(crate) fn model(&self) -> Option<TagId> {
        self.model.map(|(model, _)| model)
    }

    pub(crate) fn stays(&self) -> Vec<u64> {
        self.all_stays().map(|stay| stay.number()).collect()
    }

    /// Whether it may be opened, after waiting for so long at most.
    pub(crate) fn await_turn(&self, at_most: Duration) -> Result<bool> {
        self.all_stays().try_fold(true, |has_begun, stay| Ok(has_begun && stay.await_turn(at_most)?))
    }

    /// Makes it this thread's innermost, until [`pop`].
    pub(crate) fn push(self) -> Result<()> {
        detours::note_tag_scope();
        let (outer, mut hidden) = (OF_THREAD.get(), Vec::new());
        FRAME_SCOPES.walk(|id, _| {
            hidden.push(id);
            ControlFlow::Continue(())
        });
        let inner = Resolved::of(blend(outer.parts, self.plain(), self.model));
        PUSHED
            .try_with(|pushed| pushed.borrow_mut().push(Pushed { scope: self, outer, hidden }))
            .map(|()| OF_THREAD.set(inner))
            .map_err(|_| Error::invalid("a thread that is ending cannot open a scope"))
    }

    /// Runs `work` inside it, on this thread.
    pub(crate) fn around<T>(self, work: impl FnOnce() -> T) -> Result<T> {
        struct Pop;
        impl Drop for Pop {
            fn drop(&mut self) {
                let _ = pop(|_| Ok(()));
            }
        }
        self.push()?;
        let _pop = Pop;
        Ok(work())
    }

    /// Makes it count while the place is on the allocating thread's stack. Returns its number, for [`close`].
    pub(crate) fn open_at(self, place: Place) -> Result<usize> {
        detours::note_tag_scope();
        FRAME_SCOPES.open(place, self)
    }

    fn all_stays(&self) -> impl Iterator<Item = &Arc<dyn Stay>> {
        self.own.iter().map(|own| &own.0).chain(&self.carried)
    }

    fn plain(&self) -> Option<TagId> {
        self.plain.as_ref().map(|plain| plain.id())
    }
}

fn blend(outer: Blend, plain: Option<TagId>, model: Option<(TagId, Role)>) -> Blend {
    let (model, role) = model.unwrap_or((outer.model, outer.role));
    Blend { model, role, plain: plain.unwrap_or(outer.plain) }
}

/// Ends this thread's innermost scope, if `check` finds it to be the one that the caller means.
pub(crate) fn pop(check: impl FnOnce(Option<&Scope>) -> Result<()>) -> Result<()> {
    let pop = |pushed: &RefCell<Vec<Pushed>>| {
        let mut pushed = pushed.borrow_mut();
        check(pushed.last().map(|last| &last.scope))?;
        pushed.pop().map(Some).ok_or_else(|| Error::invalid("this thread has no open tag scope"))
    };
    let popped = PUSHED.try_with(pop).unwrap_or(Ok(None))?;
    OF_THREAD.set(popped.as_ref().map_or(Resolved::NONE, |popped| popped.outer));
    Ok(())
}

pub(crate) fn close(id: usize) -> Result<()> {
    FRAME_SCOPES.close(id).map(drop)
}

/// Whether this thread's scopes are being dropped with it, when no driver call may be made.
pub(crate) fn is_thread_ending() -> bool {
    PUSHED.try_with(|_| ()).is_err()
}

impl Drop for Pushed {
    fn drop(&mut self) {
        // A thread may end inside a scope, and its later destructors may still allocate.
        if is_thread_ending() {
            OF_THREAD.set(Resolved::NONE);
        }
    }
}

impl TagId {
    /// This tag, unless the thread is in a scope.
    #[inline]
    pub(crate) fn unless_scoped(self) -> Self {
        if detours::any() { self.unless(resolve().tag) } else { self }
    }

    /// For a block of the calling code that lies in a graph's pool.
    pub(crate) fn in_graph(self) -> Self {
        let parts = resolve().parts;
        if parts.model == Self::NONE { self } else { Blend { role: Role::Graph, ..parts }.tag() }
    }
}

/// Whether a block of the calling code could sleep with a model, if only as part of a graph.
pub(crate) fn may_sleep(is_capturing: impl FnOnce() -> bool) -> bool {
    let Blend { model, role, .. } = resolve().parts;
    model != TagId::NONE && (role == Role::Loaded || is_capturing())
}

/// The innermost model around the calling code.
pub(crate) fn present_model() -> Option<TagId> {
    Some(resolve().parts.model).filter(|&model| model != TagId::NONE)
}

#[inline]
fn resolve() -> Resolved {
    if FRAME_SCOPES.is_any_open() { resolve_with_frames() } else { OF_THREAD.get() }
}

#[inline(never)]
fn resolve_with_frames() -> Resolved {
    let (mut plain, mut model) = (None, None);
    FRAME_SCOPES.walk(|id, scope| {
        plain = plain.or(scope.plain().map(|plain| (id, plain)));
        model = model.or(scope.model.map(|model| (id, model)));
        if plain.is_some() && model.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    let shows = |id: usize, has_part: fn(&Scope) -> bool| {
        let hides = |pushed: &RefCell<Vec<Pushed>>| {
            pushed
                .borrow()
                .iter()
                .rfind(|each| has_part(&each.scope))
                .is_some_and(|last| last.hidden.contains(&id))
        };
        !PUSHED.try_with(hides).unwrap_or(false)
    };
    let plain = plain.filter(|&(id, _)| shows(id, |scope| scope.plain.is_some())).map(|found| found.1);
    let model = model.filter(|&(id, _)| shows(id, |scope| scope.model.is_some())).map(|found| found.1);
    let parts = blend(OF_THREAD.get().parts, plain, model);
    if WITH_FRAMES.get().parts != parts {
        WITH_FRAMES.set(Resolved::of(parts));
    }
    WITH_FRAMES.get()
}

/// Runs `work`, during which this thread's allocations carry the tag `name`.
pub fn with_tag<T>(name: &str, work: impl FnOnce() -> T) -> Result<T> {
    Scope::of_tag(name)?.around(work)
}
