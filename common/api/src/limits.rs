//! Pennant refuses a bundle or shortens a status that passes these limits. `docs/reference.md`
//! lists them. Sizes of objects are measured as JSON.

/// The inventory of a bundle's objects has to fit in one AppliedWork.
pub const BUNDLE_OBJECTS: usize = 6_000;
pub const BUNDLE_BYTES: usize = 64 << 20;
/// The API server takes no larger request.
pub const OBJECT_BYTES: usize = 3 << 20;
pub const OBJECT_DEPTH: usize = 100;
pub const CLUSTER_WORKS: usize = 5_000;
/// This limits the list of the APIs that one cluster serves.
pub const APIS_BYTES: usize = 1 << 20;
/// This limits all the objects that one render looks up.
pub const LOOKUP_BYTES: usize = 32 << 20;

/// Pennant keeps its own objects below this size, because etcd's default limit is 1.5 MiB.
pub const STORED_OBJECT_BYTES: usize = 1_400_000;
/// This is etcd's default limit.
pub const ETCD_OBJECT_BYTES: usize = 1_572_864;
/// This follows the name of an object that passes etcd's limit.
pub const TOO_LARGE_TO_STORE: &str = "is too large for the API server, which stores about 1.5 MiB in one \
    object; put large values into the chart's own files, or deploy large manifests with `pennant deploy -f`";
/// Larger data is split over several Secrets, because a Secret holds at most 1 MiB.
pub const SECRET_PART_BYTES: usize = 768 << 10;

/// This limits `status.resources` of one work.
pub const STATUS_RESOURCE_BYTES: usize = 192 << 10;
/// This limits one message in a status.
pub const MESSAGE_BYTES: usize = 1_024;

/// This limits one section of a diff.
pub const DIFF_BYTES: usize = 4 << 20;
/// A diff leaves out a value that is larger.
pub const DIFF_VALUE_BYTES: usize = 256 << 10;
/// This limits the patches of one work that were kept on its cluster and have not reached the hub.
pub const KEPT_BYTES: usize = 256 << 10;
/// This limits the nesting of a file or a patch. serde_json reads 128 levels, and a work wraps its
/// objects in a few.
pub const INPUT_DEPTH: usize = 100;
/// This limits a diff of discarded edits. A Secret has room for it beside one part, even if it does
/// not compress.
pub const DISCARDED_BYTES: usize = 160 << 10;

/// This limits what one plan brings: its objects and their content, as JSON.
pub const PLAN_BYTES: usize = 32 << 20;
pub const PLAN_OBJECTS: usize = 10_000;
/// This limits the fields of all the diffs in one plan.
pub const PLAN_DIFF_BYTES: usize = 16 << 20;
