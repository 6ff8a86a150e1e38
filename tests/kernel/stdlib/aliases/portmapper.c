// Stands in for rpcbind and mountd on 127.0.0.1:111: agrees to each registration, and answers a mount
// with the handle of the export whose file system id is 0. It listens by the time that it returns.
#include <arpa/inet.h>
#include <unistd.h>

static void serve(int peer) {
    uint32_t mark, call[256];
    while (recv(peer, &mark, 4, MSG_WAITALL) == 4 && (ntohl(mark) & 0x7fffffff) <= sizeof call) {
        recv(peer, call, ntohl(mark) & 0x7fffffff, MSG_WAITALL);
        uint32_t reply[] = {0, ntohl(call[0]), 1, 0, 0, 0, 0, /* results: */ 0, 8, 0x01000100, 0, 1, 1};
        int is_mount = ntohl(call[3]) == 100005, words = !call[5] ? 7 : is_mount ? 13 : 8;
        reply[0] = 0x80000000 | 4 * (words - 1);
        reply[7] = !is_mount;
        for (int i = 0; i < words; i++) reply[i] = htonl(reply[i]);
        write(peer, reply, 4 * words);
    }
    _exit(0);
}

int main(void) {
    struct sockaddr_in here = {AF_INET, htons(111), {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (void *)&here, sizeof here) || listen(listener, 8)) return 1;
    if (fork()) return 0;
    close(1);
    close(2);
    for (int peer; (peer = accept(listener, 0, 0)) >= 0; close(peer))
        if (!fork()) serve(peer);
}
