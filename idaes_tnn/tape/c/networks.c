/* The tapes that the external function has read, most recently used first. */
#define _CRT_SECURE_NO_WARNINGS
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cache.h"
#include "files.h"
#include "workspace.h"

#ifndef NETWORK_BUDGET /* Bytes. A test sets less. */
#define NETWORK_BUDGET ((uint64_t)1 << 30)
#endif

static Network *networks;

static void free_network(Network *network)
{
    tnn_forget_points(network);
    tnn_free_workspace(network->work);
    tnn_free_tape(network->tape);
    free(network->file);
    free(network->wrt);
    free(network->asked);
    free(network);
}

static void drop(Network **link)
{
    Network *network = *link;
    *link = network->next;
    free_network(network);
}

static const char *load_into(Network *network, const char *name)
{
    FILE *file = tnn_open(name);
    const char *fault;
    unsigned char *bytes;
    size_t size;

    if (!file) return strerror(errno);
    bytes = tnn_read_file(file, MAX_BYTES, &size, &fault);
    fclose(file);
    if (bytes) network->tape = tnn_read_tape(bytes, size, &fault);
    if (network->tape) memcpy(network->header, bytes, HEADER_SIZE);
    free(bytes);
    if (!network->tape) return fault;

    network->file = malloc(strlen(name) + 1);
    network->work = tnn_new_workspace(network->tape);
    network->wrt = malloc(network->tape->n_inputs * sizeof(size_t));
    network->asked = calloc(network->tape->n_outputs, 1);
    if (!network->file || !network->work || !network->wrt || !network->asked)
        return "there is not enough memory to evaluate it";
    strcpy(network->file, name);
    return NULL;
}

/* The header holds a digest of the rest. A file that has gone does not outdate what it held. */
static int outdated(const Network *network)
{
    unsigned char header[HEADER_SIZE] = {0};
    FILE *file = tnn_open(network->file);
    int differs;
    if (!file) return 0;
    differs = fread(header, 1, HEADER_SIZE, file) != HEADER_SIZE ||
              memcmp(header, network->header, HEADER_SIZE);
    fclose(file);
    return differs;
}

/* The first network stays, whatever its size. */
static void keep_within_budget(void)
{
    uint64_t total = 0;
    for (Network **link = &networks; *link;) {
        const Tape *tape = (*link)->tape;
        total += sizeof(Network) + tape->footprint + tnn_workspace_footprint(tape);
        if (total > NETWORK_BUDGET && *link != networks)
            drop(link);
        else
            link = &(*link)->next;
    }
}

Network *tnn_find_network(const char *file, const char **fault)
{
    Network **link = &networks, *network;
    while (*link && strcmp((*link)->file, file)) link = &(*link)->next;
    if ((network = *link) != NULL) {
        if (!network->doubted || !outdated(network)) {
            network->doubted = 0;
            *link = network->next;
            network->next = networks;
            return networks = network;
        }
        drop(link);
    }
    network = calloc(1, sizeof *network);
    if ((*fault = network ? load_into(network, file) : "there is not enough memory") != NULL) {
        if (network) free_network(network);
        return NULL;
    }
    network->next = networks;
    networks = network;
    keep_within_budget();
    return network;
}

void tnn_doubt_networks(void)
{
    for (Network *network = networks; network; network = network->next) network->doubted = 1;
}

void tnn_forget_networks(void)
{
    while (networks) drop(&networks);
}
