//! The sizes past which Pennant refuses a bundle or shortens a status. `docs/reference.md` lists them.

/// Objects in one bundle. Their inventory has to fit in one AppliedWork.
pub const BUNDLE_OBJECTS: usize = 6_000;
/// One bundle's objects, as JSON.
pub const BUNDLE_BYTES: usize = 64 << 20;
/// One object, as JSON. The API server takes no larger request.
pub const OBJECT_BYTES: usize = 3 << 20;
/// Nesting within one object.
pub const OBJECT_DEPTH: usize = 100;
/// Works on one cluster.
pub const CLUSTER_WORKS: usize = 5_000;
/// The list of the APIs that one cluster serves.
pub const APIS_BYTES: usize = 1 << 20;
/// All that one render looks up, as JSON.
pub const LOOKUP_BYTES: usize = 32 << 20;

/// What Pennant lets one of its objects grow to; etcd's default limit is 1.5 MiB.
pub const STORED_OBJECT_BYTES: usize = 1_400_000;
/// The bytes that go into one Secret; its limit is 1 MiB.
pub const SECRET_PART_BYTES: usize = 768 << 10;

/// `status.resources` of one work, as JSON.
pub const STATUS_RESOURCE_BYTES: usize = 192 << 10;
/// One message in a status.
pub const MESSAGE_BYTES: usize = 1_024;

/// One section of a diff, as JSON.
pub const DIFF_BYTES: usize = 4 << 20;
/// One value that a diff shows.
pub const DIFF_VALUE_BYTES: usize = 256 << 10;
/// The patches of one work that wait on its cluster for the hub, as JSON.
pub const KEPT_BYTES: usize = 256 << 10;
/// The most levels in a file or a patch. serde_json reads 128, and a work wraps its objects in a few.
pub const INPUT_DEPTH: usize = 100;
/// Of a diff of discarded edits. A Secret has room for it beside one part, even if it does not compress.
pub const DISCARDED_BYTES: usize = 160 << 10;
