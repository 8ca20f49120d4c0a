/* Linked into the agent for phones, in place of the C library's function. libzmq and CivetWeb call it, and
 * Android kills an app's process for that system call. It allows only accept4. */
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

int accept(int listener, struct sockaddr* address, socklen_t* length) {
  return (int)syscall(SYS_accept4, listener, address, length, SOCK_CLOEXEC);
}
