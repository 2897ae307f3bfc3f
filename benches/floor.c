// The least work that reading some chunks can be: open, read and inflate each, on every core.
//
//     floor THREADS DECODED_BYTES [zstd] < lines of "OFFSET LENGTH PATH"
//
// With `zstd`, each decoded chunk is also compressed at level 1. Prints the seconds taken, less reading the list.

#include <err.h>
#include <fcntl.h>
#include <libdeflate.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <zstd.h>

enum { MOST_CHUNKS = 1 << 20, MOST_THREADS = 1024, BATCH = 16 };

static struct chunk {
    long offset, length;
    char *path;
} chunks[MOST_CHUNKS];
static size_t count, decoded_bytes;
static atomic_size_t next;
static int recompress;

static void *work(void *unused) {
    size_t room = ZSTD_compressBound(decoded_bytes);
    char *stored = malloc(room), *decoded = malloc(decoded_bytes);
    struct libdeflate_decompressor *inflater = libdeflate_alloc_decompressor();
    ZSTD_CCtx *zstd = ZSTD_createCCtx();
    const char *open_path = "";
    int file = -1;
    for (size_t first; (first = atomic_fetch_add(&next, BATCH)) < count;) {
        for (struct chunk *chunk = chunks + first; chunk < chunks + count && chunk < chunks + first + BATCH; chunk++) {
            if (strcmp(chunk->path, open_path)) {
                close(file);
                file = open(open_path = chunk->path, O_RDONLY);
            }
            if ((size_t)chunk->length > room || pread(file, stored, chunk->length, chunk->offset) != chunk->length)
                errx(1, "cannot read %s", chunk->path);
            if (libdeflate_zlib_decompress(inflater, stored, chunk->length, decoded, decoded_bytes, NULL))
                errx(1, "cannot inflate a chunk of %s", chunk->path);
            if (recompress && ZSTD_isError(ZSTD_compressCCtx(zstd, stored, room, decoded, decoded_bytes, 1)))
                errx(1, "cannot compress a chunk of %s", chunk->path);
        }
    }
    return unused;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    if (argc < 3 || atoi(argv[1]) > MOST_THREADS) errx(2, "usage: floor THREADS DECODED_BYTES [zstd] < chunks");
    int thread_count = atoi(argv[1]);
    decoded_bytes = atol(argv[2]);
    recompress = argc > 3;
    while (scanf("%ld %ld %m[^\n]", &chunks[count].offset, &chunks[count].length, &chunks[count].path) == 3)
        if (++count == MOST_CHUNKS) errx(2, "too many chunks");

    pthread_t threads[MOST_THREADS];
    double start = now();
    for (int i = 0; i < thread_count; i++) pthread_create(&threads[i], NULL, work, NULL);
    for (int i = 0; i < thread_count; i++) pthread_join(threads[i], NULL);
    printf("%f\n", now() - start);
}
