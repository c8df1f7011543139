// From a process's stacks to sites and readable frames.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "reporting/facts/sites/own_code.h"
#include "reporting/model/site.h"
#include "reporting/replay/definitions.h"

namespace memtrace {

// Make it after the replay: a site's id depends on all the lines that the trace defines. Until then, key by ContextId.
// Results are cached, and live as long as this does. Equal sites are one object, so an address serves as a key.
// For one thread at a time.
class Sites {
 public:
  Sites(const ProcessInfo& info, const Definitions& definitions, const OwnCodeRules& rules, bool with_source);
  Sites(const Sites&) = delete;
  Sites& operator=(const Sites&) = delete;
  ~Sites();

  // From the Python stack, or from the native one where there is none. Site::Unknown() if there is neither.
  const Site& Of(ContextId context);
  const Site& OfStack(StackId stack);
  // For a line that the trace names without a stack. If it allocated, this is the site of those blocks.
  Site OfLine(const std::string& path, std::int64_t line, const std::string& function, const std::string& source);
  // The forward line of a block allocated in backward, or null.
  const Site* OriginOf(ContextId context);

  // Reads the binary's symbols for a native frame.
  const Location& Locate(FrameId frame);
  // The line of a site that this gave, even where it is not to be shown.
  [[nodiscard]] const std::string& SourceOf(const Site& site) const;
  // With C++ frames if they were taken.
  Stack WholeStack(ContextId context);

  // How many frames that is, in constant time.
  std::size_t DepthOf(ContextId context);
  // The same frames, shared. With `cut`, a very deep stack loses its middle, and a frame there says so.
  StackUsage SharedStack(ContextId context, bool cut);

  [[nodiscard]] const Definitions& definitions() const { return definitions_; }

 private:
  class Cache;

  const Definitions& definitions_;
  std::unique_ptr<Cache> cache_;
};

// A C++ symbol or type name as source spells it. Anything else comes back as it is.
std::string Demangle(const std::string& mangled);

}  // namespace memtrace
