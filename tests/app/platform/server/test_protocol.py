import asyncio
from types import SimpleNamespace

from app.platform.server.protocol import _CoalescingTransport


def test_a_write_that_raises_holds_up_no_other_connection():
    sent = []

    def refuse(_):
        raise RuntimeError("the transport is closed")

    async def answer_both():
        loop = asyncio.get_running_loop()
        for write in (refuse, sent.append):
            _CoalescingTransport(
                SimpleNamespace(write=write, is_closing=lambda: False), loop
            ).write(b"answer")
        for _ in range(3):
            await asyncio.sleep(0)

    asyncio.run(answer_both())
    assert sent == [b"answer"]
