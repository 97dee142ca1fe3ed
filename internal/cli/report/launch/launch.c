// Go's runtime replaces a process's ignored signals, signal mask and limit on files before main begins,
// and cannot run code between fork and exec. So that much is C, and so are the two helpers, which need no runtime.
#define _GNU_SOURCE
#include "launch.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static sigset_t first_ignored, first_blocked;
static struct rlimit first_files;

static int write_all(int fd, const char *data, ssize_t length) {
	while (length > 0) {
		ssize_t n = write(fd, data, length);
		if (n < 0 && errno == EAGAIN) {
			poll(&(struct pollfd){fd, POLLOUT, 0}, 1, -1);
			continue;
		}
		if (n < 0) {
			return 0;
		}
		data += n;
		length -= n;
	}
	return 1;
}

// witness answers, for each signal's number that it is sent, whether it has had that signal since it was last asked.
static void witness(void) {
	for (unsigned char signo; read(LAUNCH_SIDE, &signo, 1) == 1;) {
		sigset_t set;
		sigemptyset(&set);
		sigaddset(&set, signo);
		char had = sigtimedwait(&set, NULL, &(struct timespec){0, 0}) == signo;
		write_all(LAUNCH_SIDE, &had, 1);
	}
}

// pass_on copies up to limit bytes, and returns how many. It ends the helper with its input or its output.
static ssize_t pass_on(size_t limit, int to_side) {
	static char data[1 << 16];
	ssize_t n = read(STDIN_FILENO, data, limit < sizeof data ? limit : sizeof data);
	if (n > 0 && to_side) {
		write_all(LAUNCH_SIDE, data, n);
	}
	if (n <= 0 || !write_all(STDOUT_FILENO, data, n)) {
		_exit(0);
	}
	return n;
}

// copier copies its input to its output and to gpuproc. When gpuproc shuts its side, or dies, it gets what is already
// written, and the copying to the output goes on for whoever still writes.
static void copier(void) {
	struct pollfd fds[] = {{STDIN_FILENO, POLLIN, 0}, {LAUNCH_SIDE, POLLIN, 0}};
	while (poll(fds, 2, -1) < 0 || !fds[1].revents) {
		pass_on(-1, 1);
	}
	int left = 0;
	ioctl(STDIN_FILENO, FIONREAD, &left);
	while (left > 0) {
		left -= pass_on(left, 1);
	}
	close(LAUNCH_SIDE);
	for (;;) {
		pass_on(-1, 0);
	}
}

__attribute__((constructor)) static void before_go(void) {
	const char *role = getenv(LAUNCH_ROLE);
	if (role != NULL) {
		prctl(PR_SET_NAME, role);
		close(STDERR_FILENO);
		strcmp(role, "witness") == 0 ? witness() : copier();
		_exit(0);
	}
	sigprocmask(SIG_BLOCK, NULL, &first_blocked);
	getrlimit(RLIMIT_NOFILE, &first_files);
	for (int signo = 1; signo < NSIG; signo++) {
		struct sigaction action;
		if (sigaction(signo, NULL, &action) == 0 && action.sa_handler == SIG_IGN) {
			sigaddset(&first_ignored, signo);
		}
	}
}

int launch_was_ignored(int signo) { return sigismember(&first_ignored, signo) == 1; }

static void place(int fd, int at) {
	if (fd >= 0) {
		dup2(fd, at);
		fcntl(at, F_SETFD, 0);
	}
}

pid_t launch_spawn(const char *program, char **argv, char **envp, int input, int output, int side, int helper) {
	int failure[2];
	if (pipe2(failure, O_CLOEXEC) != 0) {
		return -errno;
	}
	sigset_t all, before;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	pid_t pid = fork();
	int error = errno;
	if (pid == 0) {
		int report = fcntl(failure[1], F_DUPFD_CLOEXEC, LAUNCH_SIDE + 1);
		place(input, STDIN_FILENO);
		place(output, STDOUT_FILENO);
		place(side, LAUNCH_SIDE);
		if (!helper) {
			for (int signo = 1; signo < NSIG; signo++) {
				signal(signo, launch_was_ignored(signo) ? SIG_IGN : SIG_DFL);
			}
			setrlimit(RLIMIT_NOFILE, &first_files);
			sigprocmask(SIG_SETMASK, &first_blocked, NULL);
		}
		execvpe(program, argv, envp);
		error = errno;
		write_all(report, (char *)&error, sizeof error);
		_exit(127);
	}
	close(failure[1]);
	if (pid > 0 && read(failure[0], &error, sizeof error) > 0) {
		waitpid(pid, NULL, 0);
		pid = -1;
	}
	close(failure[0]);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return pid < 0 ? -error : pid;
}

void launch_raise(int signo) {
	struct sigaction before, plain = {.sa_handler = SIG_DFL};
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, signo);
	int changed = sigaction(signo, &plain, &before) == 0;
	pthread_sigmask(SIG_UNBLOCK, &set, NULL);
	raise(signo);
	if (changed) {
		sigaction(signo, &before, NULL);
	}
}
