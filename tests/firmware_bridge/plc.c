/* One AHU on libmodbus, as a peer that shares no code with coldaisle.
 * With a serial port as its argument it speaks RTU; otherwise TCP on a free loopback port.
 * It prints that port (0 on RTU) when it is ready. Its fan and valve follow their commands while it is enabled. */
#include <arpa/inet.h>
#include <errno.h>
#include <modbus/modbus.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
    modbus_t *bus = argc > 1 ? modbus_new_rtu(argv[1], 19200, 'N', 8, 1) : modbus_new_tcp("127.0.0.1", 0);
    modbus_mapping_t *map = modbus_mapping_new(0, 1, 3, 13);
    uint16_t *holding = map->tab_registers, *input = map->tab_input_registers;
    const uint16_t sensors[] = {680, 950, 590, 770, 0x8000, 779, 200, (uint16_t)-40, 0};
    const float load = 140.25f;
    uint32_t bits;
    memcpy(input + 2, sensors, sizeof sensors);
    memcpy(&bits, &load, sizeof bits);
    input[11] = bits & 0xFFFF;
    input[12] = bits >> 16;
    input[0] = holding[1] = 12000;
    input[1] = holding[2] = 7000;
    map->tab_input_bits[0] = 1;

    struct sockaddr_in address = {0};
    socklen_t size = sizeof address;
    int listener = -1;
    modbus_set_slave(bus, 1);
    if (argc > 1 ? modbus_connect(bus) < 0 : (listener = modbus_tcp_listen(bus, 1)) < 0) return 1;
    if (argc == 1) getsockname(listener, (struct sockaddr *)&address, &size);
    printf("%d\n", ntohs(address.sin_port));
    fflush(stdout);
    if (argc == 1) modbus_tcp_accept(bus, &listener);

    for (;;) {
        uint8_t request[MODBUS_TCP_MAX_ADU_LENGTH];
        int length = modbus_receive(bus, request);
        if (length < 0 && errno != ETIMEDOUT && errno < MODBUS_ENOBASE) return 0;
        if (length > 0) modbus_reply(bus, request, length, map);
        if (holding[0]) memcpy(input, holding + 1, 2 * sizeof *input);
    }
}
