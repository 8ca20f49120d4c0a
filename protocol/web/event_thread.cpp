#include "baton/protocol/web/event_thread.h"

#include <kj/async-unix.h>

#include "baton/protocol/wire/frames.h"

namespace baton {

EventThread::EventThread(Work work, std::function<void(const std::string&)> failed)
    : thread_([this, work = std::move(work), failed = std::move(failed)] {
        const kj::Maybe<kj::Exception> outcome = kj::runCatchingExceptions([&] {
          kj::AsyncIoContext io = kj::setupAsyncIo();
          kj::UnixEventPort::FdObserver stopping(io.unixEventPort, stop_.descriptor(),
                                                 kj::UnixEventPort::FdObserver::OBSERVE_READ);
          work(io).exclusiveJoin(stopping.whenBecomesReadable()).wait(io.waitScope);
        });
        KJ_IF_MAYBE (failure, outcome) {
          failed(failure->getDescription().cStr());
        }
      }) {}

EventThread::~EventThread() {
  stop_.ring();
  thread_.join();
}

std::optional<std::string> SocketQueue::receive() {
  const std::scoped_lock lock(mutex_);
  if (incoming_.empty()) return std::nullopt;
  std::string bytes = std::move(incoming_.front());
  incoming_.pop_front();
  return bytes;
}

void SocketQueue::wake_writer() {
  if (writer_.get() != nullptr) writer_->fulfill();
  writer_ = nullptr;
}

void SocketQueue::send(std::string bytes) {
  const std::scoped_lock lock(mutex_);
  if (!is_over_) outgoing_.push_back(std::move(bytes));
  wake_writer();
}

bool SocketQueue::has_ended() {
  const std::scoped_lock lock(mutex_);
  return is_over_ && incoming_.empty();
}

void SocketQueue::close() {
  const std::scoped_lock lock(mutex_);
  is_closing_ = true;
  wake_writer();
}

void SocketQueue::linger(double timeout_ms) {
  std::unique_lock lock(mutex_);
  ended_.wait_for(lock, std::chrono::duration<double, std::milli>(timeout_ms),
                  [this] { return is_over_ || !is_open_; });
}

void SocketQueue::note_end() {
  const std::scoped_lock lock(mutex_);
  is_over_ = true;
  outgoing_.clear();
  writer_ = nullptr;
  ended_.notify_all();
  doorbell_->ring();
}

kj::Promise<void> SocketQueue::serve(kj::Own<kj::WebSocket> socket) {
  std::unique_lock lock(mutex_);
  is_open_ = true;
  lock.unlock();
  auto serving = read_from(*socket).exclusiveJoin(write_to(*socket));
  return serving.attach(kj::mv(socket), kj::defer([this] { note_end(); }));
}

kj::Promise<void> SocketQueue::read_from(kj::WebSocket& socket) {
  return socket.receive(kMaxFrameBytes)
      .then([this, &socket](kj::WebSocket::Message message) -> kj::Promise<void> {
        if (!message.is<kj::Array<kj::byte>>()) return kj::READY_NOW;
        const auto bytes = message.get<kj::Array<kj::byte>>().asChars();
        std::unique_lock lock(mutex_);
        if (incoming_.empty()) doorbell_->ring();
        if (!is_closing_) incoming_.emplace_back(bytes.begin(), bytes.size());
        lock.unlock();
        return read_from(socket);
      });
}

kj::Promise<void> SocketQueue::write_to(kj::WebSocket& socket) {
  constexpr uint16_t kNormalClosure = 1000;
  // It must be moved into a promise, which would otherwise keep only a reference to it.
  auto go_on = [this, &socket] { return write_to(socket); };
  const std::scoped_lock lock(mutex_);
  if (outgoing_.empty()) {
    if (is_closing_) return socket.close(kNormalClosure, "");
    auto more = kj::newPromiseAndCrossThreadFulfiller<void>();
    writer_ = kj::mv(more.fulfiller);
    return more.promise.then(kj::mv(go_on));
  }
  auto bytes = kj::heap<std::string>(std::move(outgoing_.front()));
  outgoing_.pop_front();
  auto sending = socket.send(kj::arrayPtr(bytes->data(), bytes->size()).asBytes().asConst());
  return sending.attach(kj::mv(bytes)).then(kj::mv(go_on));
}

}  // namespace baton
