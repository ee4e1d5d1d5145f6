"""The scheduler's turns on the event loop."""

import asyncio
import os

import tdtui
from tdtui.lab.controller import Controller
from tdtui.lab.state import Lab


def test_input_that_arrives_during_a_turn_is_read_before_the_next_turn(monkeypatch):
    events = []
    read_descriptor, write_descriptor = os.pipe()

    def run_turn():
        events.append("turn")
        os.write(write_descriptor, b"k")
        return 0.0

    def read_key():
        os.read(read_descriptor, 1)
        events.append("key")

    async def play():
        scheduler = Controller(Lab.from_world(tdtui.load("pits"))).scheduler
        monkeypatch.setattr(scheduler, "_run_turn", run_turn)
        scheduler.toggle_play()
        asyncio.get_running_loop().add_reader(read_descriptor, read_key)
        task = asyncio.create_task(scheduler.run())
        while len(events) < 6:
            await asyncio.sleep(0)
        task.cancel()

    asyncio.run(play())
    os.close(read_descriptor)
    os.close(write_descriptor)
    assert events[:6] == ["turn", "key"] * 3
