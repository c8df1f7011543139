// Follows autograd's graphs from the tensors that a walk has reached, to the blocks that their nodes keep.
#pragma once

#include <cstdint>

#include "shim/base/flat_map.h"
#include "shim/objects/walk.h"

namespace memtrace::shim {

class GraphFollower {
 public:
  // Several tensors may reach one node. The oldest is the one that carries a graph from step to step, and the newest is
  // the loss.
  enum class Prefer : std::uint8_t { kOldest, kNewest };

  GraphFollower(Walk& walk, Prefer prefer);

  // Claims what the graphs of the walk's newly reached tensors keep. The walk goes on through custom functions' `ctx`.
  void Follow();

 private:
  enum class NodeClass : std::uint8_t { kOther, kCustomFunction, kCopySlices };
  struct Kept {
    std::uint32_t slot;
    std::uint32_t next;  // one more than the place of the node's next block, or 0
  };

  void ListKeptBlocks();
  void FollowFrom(Walk::NodeId tensor, std::uintptr_t grad_fn);
  void ClaimKeptBy(std::uint32_t node_key, Walk::NodeId tensor);
  NodeClass ClassOf(std::uintptr_t node);
  void AddContextOf(std::uintptr_t node, Walk::NodeId tensor);

  Walk& walk_;
  Prefer prefer_;
  Object context_class_;
  bool listed_ = false;
  FlatMap<std::uint64_t, std::uint32_t> first_kept_;  // by NodeKey
  PageVector<Kept> kept_;
  FlatMap<std::uint64_t, bool> visited_;
  FlatMap<std::uint64_t, NodeClass> classes_;  // by virtual table
  PageVector<std::uintptr_t> pending_;
};

}  // namespace memtrace::shim
