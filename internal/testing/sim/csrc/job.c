/* A simulated job: a real process that burns CPU and reads and writes files as
 * the simulation tells it to. Commands are datagrams of NUL-separated words on
 * the socket named by GPUSIM_CONTROL; each is answered when it is done. Socket
 * traffic does not count in /proc/PID/io, so the job's IO is exactly its files'. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define SLICE_MS 50
#define CHUNK (1 << 20)
#define DATASET (16 * CHUNK)

extern char **environ;
static char directory[4096], buffer[CHUNK];

static void die(const char *what) {
	perror(what);
	exit(1);
}

static double seconds(clockid_t clock) {
	struct timespec t;
	clock_gettime(clock, &t);
	return t.tv_sec + t.tv_nsec / 1e9;
}

static void burn(double cpu_seconds) {
	for (double end = seconds(CLOCK_PROCESS_CPUTIME_ID) + cpu_seconds; seconds(CLOCK_PROCESS_CPUTIME_ID) < end;)
		for (volatile int i = 0; i < 20000; i++)
			;
}

static int open_in(const char *name, int flags) {
	char path[4200];
	snprintf(path, sizeof path, "%s/%s", directory, name);
	int fd = open(path, flags | O_CLOEXEC, 0600);
	if (fd < 0)
		die(path);
	return fd;
}

static void write_bytes(long n) {
	char name[64];
	snprintf(name, sizeof name, "scratch/%d", getpid());
	int fd = open_in(name, O_WRONLY | O_CREAT | O_TRUNC);
	for (long done; n > 0; n -= done)
		if ((done = write(fd, buffer, n < CHUNK ? n : CHUNK)) < 0)
			die("write");
	close(fd);
}

/* Reads go round the shared dataset, and drop it from the page cache so that they reach the disk. */
static void read_bytes(long n) {
	static int fd = -1;
	static long offset;
	if (fd < 0) {
		fd = open_in("dataset", O_RDONLY);
		posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
	}
	for (long done; n > 0; n -= done, offset = (offset + done) % DATASET) {
		if (offset == 0)
			posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
		if ((done = pread(fd, buffer, n < CHUNK ? n : CHUNK, offset)) <= 0)
			die("read");
	}
}

/* Like setproctitle, this overwrites the arguments and the environment behind them. */
static void set_title(char **argv, const char *title) {
	char *start = argv[0], *end = start;
	for (char **word = argv; *word; word++)
		end = *word + strlen(*word) + 1;
	for (char **variable = environ; *variable; variable++)
		if (*variable == end) {
			end += strlen(end) + 1;
			*variable = strdup(*variable);
		}
	memset(start, 0, end - start);
	snprintf(start, end - start, "%s", title);
	prctl(PR_SET_NAME, title);
}

static void reap(int signal_number) {
	(void)signal_number;
	while (waitpid(-1, NULL, WNOHANG) > 0)
		;
}

int main(int argc, char **argv) {
	(void)argc;
	const char *control = getenv("GPUSIM_CONTROL"), *home = getenv("GPUSIM_DIR");
	if (!control || !home)
		return 2;
	snprintf(directory, sizeof directory, "%s", home);
	open_in("dev/nvidiactl", O_RDONLY); /* as every CUDA process does */
	sigaction(SIGCHLD, &(struct sigaction){.sa_handler = reap, .sa_flags = SA_RESTART}, NULL);
	signal(SIGINT, SIG_IGN); /* the simulation ends its jobs itself */

	struct sockaddr_un address = {.sun_family = AF_UNIX};
	snprintf(address.sun_path, sizeof address.sun_path, "%s", control);
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	if (connect(fd, (struct sockaddr *)&address, sizeof address) < 0)
		die(control);

	double cpu = 0, read_rate = 0, write_rate = 0, next_slice = 0;
	for (;;) {
		int working = cpu > 0 || read_rate > 0 || write_rate > 0;
		double now = seconds(CLOCK_MONOTONIC);
		if (working && now >= next_slice) {
			next_slice = (now - next_slice < 0.25 ? next_slice : now) + SLICE_MS / 1e3;
			burn(cpu * SLICE_MS / 1e3);
			if (read_rate > 0)
				read_bytes(read_rate * SLICE_MS / 1e3);
			if (write_rate > 0)
				write_bytes(write_rate * SLICE_MS / 1e3);
		}
		double wait_ms = (next_slice - seconds(CLOCK_MONOTONIC)) * 1e3;
		if (poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, !working ? -1 : wait_ms > 0 ? wait_ms + 1 : 0) <= 0)
			continue;

		static char message[8192];
		char *words[128] = {0};
		long size = recv(fd, message, sizeof message - 1, 0);
		if (size <= 0)
			return 0;
		message[size] = 0;
		for (long at = 0, n = 0; at < size && n < 127; at += strlen(message + at) + 1)
			words[n++] = message + at;

		if (strcmp(words[0], "work") == 0) {
			cpu = atof(words[1]), read_rate = atof(words[2]), write_rate = atof(words[3]);
		} else if (strcmp(words[0], "burn") == 0) {
			burn(atof(words[1]));
		} else if (strcmp(words[0], "read") == 0) {
			read_bytes(atol(words[1]));
		} else if (strcmp(words[0], "write") == 0) {
			write_bytes(atol(words[1]));
		} else if (strcmp(words[0], "title") == 0) {
			set_title(argv, words[1]);
		} else if (strcmp(words[0], "spawn") == 0 && fork() == 0) {
			char **word = words + 2;
			for (int variables = atoi(words[1]); variables > 0; variables--)
				putenv(*word++);
			execv(*word, word + 1);
			die(*word);
		}
		send(fd, "", 1, MSG_NOSIGNAL);
	}
}
