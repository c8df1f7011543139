#include "reporting/util/page_server.h"

#include <httplib.h>
#include <pthread.h>
#include <sys/socket.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <cstring>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace memtrace {
namespace {

constexpr int kHighestPort = 65535;
constexpr std::size_t kServingThreads = 4;
constexpr int kNotReady = 503;

struct Address {
  std::string host = "127.0.0.1";
  int port = 0;
};

std::optional<Address> ParseAddress(const std::string& text) {
  Address address;
  const std::size_t colon = text.rfind(':');
  if (!absl::SimpleAtoi(text.substr(colon + 1), &address.port) || address.port < 0 || address.port > kHighestPort)
    return std::nullopt;
  if (colon == std::string::npos || colon == 0) return address;
  address.host = text.substr(0, colon);
  if (address.host.size() > 2 && address.host.starts_with('[') && address.host.ends_with(']')) {
    address.host = address.host.substr(1, address.host.size() - 2);
  } else if (address.host.find_first_of(":[]/") != std::string::npos) {
    return std::nullopt;
  }
  return address;
}

}  // namespace

struct PageServer::Running {
  httplib::Server server;
  std::thread thread;
  std::atomic<bool> returned = false;
  std::mutex mutex;
  std::optional<std::string> text;
};

PageServer::PageServer() : running_(std::make_unique<Running>()) {}

absl::StatusOr<std::unique_ptr<PageServer>> PageServer::Listen(const std::string& address, const std::string& path,
                                                               const std::string& content_type) {
  std::optional<Address> where = ParseAddress(address);
  if (!where) return absl::InvalidArgumentError("'" + address + "' is neither PORT nor HOST:PORT");
  std::unique_ptr<PageServer> self(new PageServer());
  Running& running = *self->running_;
  httplib::Server& server = running.server;
  server.new_task_queue = [] { return new httplib::ThreadPool(kServingThreads); };
  // By default the library lets a second server share the port, and each would then get half of the scrapes.
  server.set_socket_options([](int socket) {
    const int yes = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  });
  // A connection that is kept open would hold one of the few threads.
  server.set_keep_alive_max_count(1);
  server.set_payload_max_length(0);
  server.Get(path, [&running, content_type](const httplib::Request&, httplib::Response& response) {
    const std::lock_guard lock(running.mutex);
    if (running.text) {
      response.set_content(*running.text, content_type);
    } else {
      response.status = kNotReady;
    }
  });
  server.Get("/", [path](const httplib::Request&, httplib::Response& response) { response.set_redirect(path); });

  errno = 0;
  if (where->port == 0) {
    where->port = server.bind_to_any_port(where->host);
  } else if (!server.bind_to_port(where->host, where->port)) {
    where->port = -1;
  }
  if (where->port < 0) {
    const bool told = errno == EADDRINUSE || errno == EACCES || errno == EADDRNOTAVAIL;
    return absl::UnavailableError(absl::StrCat("cannot listen on ", address, ": ",
                                               told ? std::strerror(errno) : "this machine has no such address"));
  }
  const bool ipv6 = where->host.find(':') != std::string::npos;
  self->url_ = absl::StrCat("http://", ipv6 ? "[" + where->host + "]" : where->host, ":", where->port, path);

  // Signals must interrupt the caller's waits, so the server's threads take none.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  running.thread = std::thread([&running] {
    running.server.listen_after_bind();
    running.returned = true;
  });
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  // A server that is stopped before it runs would go on to run.
  while (!server.is_running() && !running.returned) std::this_thread::yield();
  return self;
}

PageServer::~PageServer() {
  if (!running_->thread.joinable()) return;
  running_->server.stop();
  running_->thread.join();
}

void PageServer::Publish(std::string text) {
  const std::lock_guard lock(running_->mutex);
  running_->text = std::move(text);
}

}  // namespace memtrace
