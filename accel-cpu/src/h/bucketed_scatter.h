// A parallel scatter into a target that is too large to privatise. `Entry`, `BUCKETS` and
// `PARTITION` must be defined first.
//
// The points are taken in rounds. Each task of a round first sorts the entries of its partition
// into buckets, by their keys. Each bucket then goes to one task, which applies its entries from
// every partition in turn. So an element of the target sees its entries in the order of the points,
// whatever the number of threads.

typedef struct {
  u32 starts[BUCKETS + 1];
  ALIGNED Entry entries[PARTITION];
} Partition;

// Buckets interleave, so that nearby keys spread over all of them, but share no cache line.
HELPER u64 bucket_of(u64 key) { return key / 256 % BUCKETS; }

// A stable counting sort.
static void fill_buckets(Partition* restrict own, const Entry* restrict entries, u64 count) {
  u32 places[BUCKETS] = {0};
  for (u64 k = 0; k < count; ++k) ++places[bucket_of(entries[k].key)];
  own->starts[0] = 0;
  for (u64 bucket = 0; bucket < BUCKETS; ++bucket) {
    own->starts[bucket + 1] = own->starts[bucket] + places[bucket];
    places[bucket] = own->starts[bucket];
  }
  for (u64 k = 0; k < count; ++k) own->entries[places[bucket_of(entries[k].key)]++] = entries[k];
}
