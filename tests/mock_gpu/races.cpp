
// A race detector for CUDA's rules, which is compiled after threads.cpp. With -fsanitize=thread, g++ puts a call before
// each read and write of a kernel. Those calls come here, and not to ThreadSanitizer's library.
//
// Two threads race if they touch one byte, one of them writes it, and no barrier lies between. Blocks have no barrier.
// Threads may write one value to the same place, as they do in the sum tree: CUDA lets one of the writes win.
#include <stdint.h>
#include <string.h>

#include <memory>
#include <unordered_map>

constexpr unsigned SEVERAL = ~0u, WARP = 32, PAGE = 1024;

struct Access {
  unsigned block, thread, round;  // a round of 0 stands for no access

  bool races() const {
    if (!round) return false;
    if (block != this_block) return true;
    if (thread == this_thread || round < round_after_barrier) return false;
    return thread / WARP != this_thread / WARP || round == this_round;
  }

  // Takes in an access by the present thread, and keeps what a later one could still race with.
  void add() {
    if (!races()) *this = {this_block, this_thread, this_round};
    else *this = {block == this_block ? block : SEVERAL, SEVERAL, this_round};
  }
};
struct History { Access read, write; };

static std::unordered_map<uintptr_t, std::unique_ptr<History[]>> pages;
static char *shared_start, *shared_end;  // null while no kernel is watched
static const char* finding;
static struct { char* place; size_t size; char before[16]; } contested;  // a write that must leave the bytes as they are

static void finish_write() {
  if (contested.size && memcmp(contested.place, contested.before, contested.size))
    finding = "two threads write different values to one place";
  contested.size = 0;
}

static History& history_of(char* byte) {
  static struct { uintptr_t number; History* page; } latest;
  const uintptr_t number = (uintptr_t)byte / PAGE;
  if (pages.empty() || latest.number != number) {
    auto& page = pages[number];
    if (!page) page.reset(new History[PAGE]());
    latest = {number, page.get()};
  }
  return latest.page[(uintptr_t)byte % PAGE];
}

static void touch(char* place, size_t size, bool writes) {
  if (!shared_start || finding) return;
  if (place >= (char*)__builtin_frame_address(0) && place < top_of_stack) return;  // the thread's own variable
  if (writes) finish_write();  // not at a read, since `*a = *b` may report its write first
  const bool is_shared = place >= shared_start && place < shared_end;
  for (char* byte = place; byte < place + size; ++byte) {
    History& history = history_of(byte);
    for (Access* access : {&history.read, &history.write})
      if (is_shared && access->block != this_block) *access = {};  // each block has its own shared memory
    if (!writes && history.write.races()) finding = "a thread reads what another writes";
    if (writes && history.read.races()) finding = "a thread writes what another reads";
    if (writes && history.write.races() && !contested.size) {
      contested = {place, size < sizeof contested.before ? size : sizeof contested.before};
      memcpy(contested.before, place, contested.size);
    }
    (writes ? history.write : history.read).add();
  }
}

// Watches the next grid, whose shared memory lies between these addresses.
extern "C" void start_watching(char* start, char* end) { shared_start = start, shared_end = end, finding = nullptr; }

// Gives the race that was found, or null.
extern "C" const char* stop_watching() {
  shared_start = nullptr;
  pages.clear();
  return finding;
}

#define HOOKS(size)                                                                     \
  extern "C" void __tsan_read##size(char* place) { touch(place, size, false); }         \
  extern "C" void __tsan_write##size(char* place) { touch(place, size, true); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
extern "C" void __tsan_read_range(char* place, size_t size) { touch(place, size, false); }
extern "C" void __tsan_write_range(char* place, size_t size) { touch(place, size, true); }
extern "C" void __tsan_init() {}
