// Sorts a row, or selects some ranks of it by sampling, as in the algorithm of Floyd and Rivest.
//
// `Element`, `less`, `Stage`, `STRIP` and `ROOM` must be defined first. A row of at most ROOM
// elements is collected whole. A longer one has distinct elements, and takes rounds. Each takes two
// pivots from a sorted sample, and makes a pass over the row. That counts the elements below the
// pivots, and collects those between them, or a sample of those if they would not fit. A pivot that
// falls inside the wanted ranks is discarded. If only the first few ranks are wanted, one pass keeps
// those in order by insertion.

#define MAX_INSERTED 16

// Merges two runs of `run` elements from both ends at once, which halves the chain of dependent
// loads. No branch depends on a comparison.
HELPER void merge_halves(Element* restrict to, const Element* restrict from, u64 run) {
  u64 a = 0, b = run, y = run - 1, z = 2 * run - 1;
  for (u64 k = 0; k < run; ++k) {
    const bool takes_b = less(from[b], from[a]), takes_y = less(from[z], from[y]);
    to[k] = from[takes_b ? b : a], to[2 * run - 1 - k] = from[takes_y ? y : z];
    a += !takes_b, b += takes_b, y -= takes_y, z -= !takes_y;
  }
}

// A bottom-up merge sort. Returns whichever of the two buffers holds the result.
static Element* merge_sort(Element* from, Element* to, u64 len) {
  for (u64 run = 1; run < len; run *= 2) {
    u64 start = 0;
    for (; start + 2 * run <= len; start += 2 * run) merge_halves(to + start, from + start, run);
    const u64 middle = umin(start + run, len);
    u64 a = start, b = middle;
    while (a < middle && b < len) {
      const bool takes_b = less(from[b], from[a]);
      to[start++] = from[takes_b ? b : a];
      a += !takes_b, b += takes_b;
    }
    for (u64 rest = a < middle ? a : b; start < len;) to[start++] = from[rest++];
    Element* const merged = to;
    to = from, from = merged;
  }
  return from;
}

HELPER u32 scrambled(u32 x) {
  x *= 0x9e3779b1u;
  return (x ^ x >> 15) * 0x85ebca6bu;
}

typedef struct {
  u64 len, first, count;
  Element *room, *sorted;
  // The elements from `bounds[0]` to `bounds[1]` have the ranks from `start` to before `end`.
  Element bounds[2], pivots[2];
  u64 start, end;
  // The number of points that this round samples, or 0 if it passes over the row.
  u64 samples;
  u64 round, below, between, held;
  // An element between the pivots is collected if its hash is at most this.
  u32 chance;
} Selection;

HELPER Selection begin_selection(Element* room, u64 len, u64 first, u64 count) {
  Selection own = {len, first, count, room, .end = len, .chance = ~0u};
  __builtin_memset(own.bounds + 1, ~0, sizeof(Element));
  own.pivots[1] = own.bounds[1];
  if (first + count <= MAX_INSERTED) return own;
  if (len > ROOM || (len > ROOM / 16 && count <= len / 8)) own.samples = umin(len / 32 + 32, ROOM / 4);
  return own;
}

// The first position of this round's range number `k`. It is at least the length after the last.
HELPER u64 range_start(const Selection* own, u64 k) {
  return own->samples == 0 ? k * STRIP : (k * own->len + mul_hi_u32(scrambled(k), own->len)) / own->samples;
}

HELPER void insert(Selection* restrict own, const Stage* stage, u64 count) {
  Element* const restrict best = own->room;
  const u64 wanted = own->first + own->count;
  u64 held = own->held;
  for (u64 k = 0; k < count; ++k) {
    Element next = get(stage, k);
    if (held == wanted && !less(next, best[held - 1])) continue;
    // Exchanging along the whole list costs less than a branch that cannot be predicted.
    for (u64 j = 0; j < held; ++j) {
      const Element old = best[j];
      const bool is_before = less(next, old);
      best[j] = is_before ? next : old, next = is_before ? old : next;
    }
    if (held < wanted) best[held++] = next;
  }
  own->held = held;
}

HELPER void absorb(Selection* restrict own, const Stage* stage, u64 from, u64 count) {
  if (own->first + own->count <= MAX_INSERTED) return insert(own, stage, count);
  const Element least = own->pivots[0], greatest = own->pivots[1];
  ALIGNED u8 is_between[STRIP + 8];
  u32 below = 0;
  for (u64 k = 0; k < count; ++k) {
    const bool is_below = less(get(stage, k), least);
    below += is_below, is_between[k] = !(is_below | less(greatest, get(stage, k)));
  }
  __builtin_memset(is_between + count, 0, 8);
  own->below += below;
  for (u64 base = 0; base < count; base += 8) {
    u64 flags;
    __builtin_memcpy(&flags, is_between + base, 8);
    for (u64 k = base; flags != 0 && k < base + 8; ++k) {
      if (!is_between[k]) continue;
      ++own->between;
      const bool is_drawn = own->chance == ~0u || scrambled(from + k + own->round * own->len) <= own->chance;
      if (is_drawn && own->held < ROOM) own->room[own->held++] = get(stage, k);
    }
  }
}

// Where among the samples a pivot lies, below a rank if `side` is -1 and above it if that is 1. The
// number of samples below a rank has a binomial distribution.
HELPER i64 pivot_place(const Selection* own, u64 rank, f64 side) {
  const f64 share = (f64)(rank - own->start) / (own->end - own->start), mean = share * own->held;
  return __builtin_floor(mean + side * (3 * __builtin_sqrt(mean * (1 - share)) + 3));
}

// Ends a round. Returns whether `sorted` now starts with the wanted ranks.
HELPER bool end_round(Selection* own) {
  own->sorted = own->room + own->first;
  if (own->first + own->count <= MAX_INSERTED) return true;
  if (own->samples == 0) {
    const u64 reached = own->below + own->between;
    const bool holds_first = own->below <= own->first, holds_last = own->first + own->count <= reached;
    if (holds_first) own->bounds[0] = own->pivots[0], own->start = own->below;
    if (holds_last) own->bounds[1] = own->pivots[1], own->end = reached;
    if (!holds_first || !holds_last) own->held = 0;
  }
  const Element* const sorted = merge_sort(own->room, own->room + ROOM, own->held);
  own->sorted = (Element*)sorted + (own->first - own->start);
  if (own->samples == 0 && own->held == own->end - own->start) return true;

  const i64 held = own->held, from = pivot_place(own, own->first, -1), to = pivot_place(own, own->first + own->count, 1);
  own->pivots[0] = from < 0 ? own->bounds[0] : sorted[from];
  own->pivots[1] = to >= held ? own->bounds[1] : sorted[to];
  const f64 spanned = (to >= held ? held : to) - (from < 0 ? -1 : from);
  const f64 expected = (own->end - own->start) * spanned / (held + 1);
  own->chance = expected <= ROOM ? ~0u : (u32)(ROOM / expected * 2147483648.0);
  own->samples = own->below = own->between = own->held = 0, ++own->round;
  return false;
}
