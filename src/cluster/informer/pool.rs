//! The objects of one kind that lookups have found. Each is held once and packed, however many answers have it.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;

use crate::cluster::api::malformed;
use crate::cluster::header::Header;
use crate::object::{ApiError, Kind, Name, Object, ObjectKey, Packed, Packer, Query};
use crate::plan::Found;

/// An answer that many parents read stays unpacked for this long, since their passes tend to come together.
const LINGER: Duration = Duration::from_secs(2);
/// No further answer lingers while those that do have this much JSON.
const MAX_LINGERING_BYTES: usize = 1 << 20;

/// An object of this size, such as one that many parents patch, is parsed once for all the answers that have it.
const LARGE_BYTES: usize = 8 << 10;

/// The objects are sorted by name.
pub type Holdings = Vec<Arc<Pooled>>;

/// This asks the API server, and puts what it finds in the pool. With a name, it asks for that object alone.
pub type Fetch = Box<
    dyn Fn(Arc<Pool>, Query, Option<Name>) -> BoxFuture<'static, Result<Holdings, ApiError>> + Send + Sync,
>;

pub struct Pool {
    kind: Kind,
    fetch: Fetch,
    size: Gauge,
    shelves: Mutex<Shelves>,
    lingering_bytes: Arc<AtomicUsize>,
    /// These are the last two large objects, for a moment. An edit is compared with the version before.
    recent: Arc<Mutex<[Option<Arc<Object>>; 2]>>,
}

#[derive(Default)]
struct Shelves {
    packer: Packer,
    by_revision: HashMap<(Name, u64), Weak<Pooled>>,
    /// The entries of objects that nobody holds are swept out once there are this many entries.
    sweep_at: usize,
}

/// One version of an object.
pub struct Pooled {
    pub name: Name,
    pub revision: u64,
    pub version_hash: u64,
    json_bytes: usize,
    packed: Arc<Packed>,
    unpacked: Mutex<Weak<Object>>,
    pool_size: Gauge,
}

impl Pool {
    pub fn new(kind: Kind, size: Gauge, fetch: Fetch) -> Arc<Self> {
        Arc::new(Self {
            kind,
            fetch,
            size,
            shelves: Mutex::default(),
            lingering_bytes: Arc::default(),
            recent: Arc::default(),
        })
    }

    pub fn fetch(
        self: &Arc<Self>,
        query: &Query,
        only: Option<Name>,
    ) -> BoxFuture<'static, Result<Holdings, ApiError>> {
        (self.fetch)(self.clone(), query.clone(), only)
    }

    pub fn hold(&self, json: &[u8]) -> Result<Arc<Pooled>, ApiError> {
        let header = Header::parse(json)?;
        let (key, mut shelves) = ((header.name(), header.revision()), self.shelves.lock());
        // After a restore, one revision can stand for two contents.
        let known = shelves.by_revision.get(&key).and_then(Weak::upgrade);
        if let Some(known) = known.filter(|known| known.packed.is_same_as(json)) {
            return Ok(known);
        }
        let (object, packed) =
            (Object::parse(&self.kind, json).map_err(malformed)?, shelves.packer.pack("", json));
        packed.learn(&object);
        self.size.inc();
        let held = Arc::new(Pooled {
            name: key.0.clone(),
            revision: key.1,
            version_hash: object.version_hash(),
            json_bytes: json.len(),
            packed,
            unpacked: Mutex::default(),
            pool_size: self.size.clone(),
        });
        self.share(&held, &Arc::new(object));
        if shelves.by_revision.len() >= shelves.sweep_at {
            shelves.by_revision.retain(|_, held| held.strong_count() > 0);
            shelves.sweep_at = 2 * shelves.by_revision.len();
        }
        shelves.by_revision.insert(key, Arc::downgrade(&held));
        Ok(held)
    }

    /// Gives an object that is parsed only if it is read.
    pub fn unpack(&self, held: &Pooled) -> Result<Arc<Object>, ApiError> {
        if let Some(object) = held.unpacked.lock().upgrade() {
            return Ok(object);
        }
        let key = ObjectKey { kind: self.kind.clone(), name: held.name.clone() };
        held.packed
            .clone()
            .unpack(key)
            .map(Arc::new)
            .map_err(malformed)
            .inspect(|object| self.share(held, object))
    }

    fn share(&self, held: &Pooled, object: &Arc<Object>) {
        if held.json_bytes < LARGE_BYTES {
            return;
        }
        *held.unpacked.lock() = Arc::downgrade(object);
        let mut recent = self.recent.lock();
        if recent[0].is_none() {
            let recent = self.recent.clone();
            tokio::spawn(async move {
                tokio::time::sleep(LINGER).await;
                *recent.lock() = Default::default();
            });
        }
        *recent = [Some(object.clone()), recent[0].take()];
    }

    pub fn unpack_all(&self, objects: &Holdings) -> Result<Arc<Found>, ApiError> {
        objects.iter().map(|held| self.unpack(held)).collect::<Result<_, _>>().map(Found::of)
    }

    /// Keeps what was unpacked from these objects alive for a moment, if there is room.
    pub fn linger(&self, found: Arc<Found>, objects: &Holdings) {
        let (total, bytes) = (self.lingering_bytes.clone(), objects.iter().map(|held| held.json_bytes).sum());
        if total.load(Ordering::Relaxed) < MAX_LINGERING_BYTES {
            total.fetch_add(bytes, Ordering::Relaxed);
            tokio::spawn(async move {
                tokio::time::sleep(LINGER).await;
                drop(found);
                total.fetch_sub(bytes, Ordering::Relaxed);
            });
        }
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        self.pool_size.dec();
    }
}
