// Known traffic on the loopback device, which must be up: TCP over both IP versions, then UDP.
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <unistd.h>

static char bytes[2000];

static void converse(int type, void *server, void *client, socklen_t size, int length) {
    int family = *(sa_family_t *)server, on = 1;
    int listener = socket(family, type, 0), sender = socket(family, type, 0), receiver = listener;
    bind(listener, server, size);
    bind(sender, client, size);
    if (type == SOCK_STREAM) listen(listener, 1);
    connect(sender, server, size);
    if (type == SOCK_STREAM) {
        receiver = accept(listener, 0, 0);
        setsockopt(sender, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
        close(listener);
    }
    send(sender, bytes, length, 0);
    read(receiver, bytes, sizeof bytes);
    close(sender);
    close(receiver);
}

int main(void) {
    struct sockaddr_in server = {AF_INET, htons(4001), {htonl(0x7f000002)}};
    struct sockaddr_in client = {AF_INET, htons(4002), {htonl(0x7f000003)}};
    struct sockaddr_in6 server6 = {AF_INET6, htons(4001), 0, IN6ADDR_LOOPBACK_INIT};
    struct sockaddr_in6 client6 = {AF_INET6, htons(4002), 0, IN6ADDR_LOOPBACK_INIT};
    converse(SOCK_STREAM, &server, &client, sizeof server, 1000);
    converse(SOCK_STREAM, &server6, &client6, sizeof server6, 600);
    converse(SOCK_DGRAM, &server, &client, sizeof server, 300);
}
