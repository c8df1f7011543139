// Serves one page of text over HTTP, as a Prometheus exporter does.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace memtrace {

// A request gets the latest text that was published and causes no other work, so a slow or eager client delays nothing.
class PageServer {
 public:
  // `address` is "PORT", "HOST:PORT" or "[IPV6]:PORT". The host is loopback unless it is given, and port 0 is any free
  // one.
  static absl::StatusOr<std::unique_ptr<PageServer>> Listen(const std::string& address, const std::string& path,
                                                            const std::string& content_type);
  PageServer(const PageServer&) = delete;
  PageServer& operator=(const PageServer&) = delete;
  ~PageServer();

  // Until the first call, the answer is 503.
  void Publish(std::string text);
  [[nodiscard]] const std::string& url() const { return url_; }

 private:
  struct Running;

  PageServer();

  std::unique_ptr<Running> running_;
  std::string url_;
};

}  // namespace memtrace
