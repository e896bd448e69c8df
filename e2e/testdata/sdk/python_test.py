"""What only Python has. e2e/sdk_test.go runs this on the installed package, with a server that has its policy."""

import asyncio
import enum
import inspect
import threading
import unittest
import uuid
from collections.abc import Iterator
from datetime import date
from decimal import Decimal

from twokey import Action, NoEffectError, Twokey

twokey = Twokey()


class Colour(str, enum.Enum):
    RED = "red"


class Functions(unittest.TestCase):
    def test_arguments_keep_their_types_and_defaults(self) -> None:
        @twokey.tool
        def note(value: object, greeting: str = "hello") -> str:
            """Take a note."""
            return f"{value!r} {greeting}"

        for value in (Decimal("19.90"), Decimal("5.00"), 5.0, 1e23, 1e20, 2**70, True, Colour.RED, (1, [{"a": Decimal("0.1")}])):
            self.assertEqual(note(value), f"{value!r} hello")
        self.assertEqual((note.__doc__, list(inspect.signature(note).parameters)), ("Take a note.", ["value", "greeting"]))

    def test_what_would_change_on_the_way_is_not_sent(self) -> None:
        for value, cause in (
            (Decimal("0.12345678901234567891"), "as a string"),
            (Decimal("1e999999999"), "as a string"),
            (float("nan"), "JSON"),
            (date.min, "no date"),
        ):
            with self.assertRaisesRegex((TypeError, ValueError), cause):
                twokey.submit("note", {"value": value})

    def test_self_and_kept_parameters_stay_here(self) -> None:
        class Desk:
            @twokey.tool(name="note", keep=["lock"])
            def write(self, lock: object, text: str) -> list[object]:
                return [self, lock, text]

        desk, lock = Desk(), threading.Lock()
        self.assertEqual(desk.write(lock, "hi"), [desk, lock, "hi"])
        with self.assertRaisesRegex(TypeError, "'pasword'"):
            twokey.tool(keep=["pasword"])(lambda password: None)

    def test_what_would_run_after_its_report_is_refused(self) -> None:
        def generator() -> Iterator[int]:
            yield 1

        with self.assertRaisesRegex(TypeError, "generator"):
            twokey.tool(generator)
        with self.assertRaisesRegex(NoEffectError, "coroutine"):
            _ = twokey.tool(name="note")(lambda: asyncio.sleep(0))()

    def test_mistakes_in_the_settings_are_named(self) -> None:
        for url, key, cause in (
            ("localhost:1", "k", "a URL"),
            ("http://localhost", "", "TWOKEY_KEY"),
            ("http://localhost", "k\ney", "control"),
        ):
            with self.assertRaisesRegex(ValueError, cause):
                Twokey(url, key)

    def test_many_reviews_wait_at_once_and_a_cancelled_task_runs_nothing(self) -> None:
        ran: list[str] = []

        @twokey.tool
        async def mail(to: str) -> None:
            ran.append(to)

        async def main() -> list[Action]:
            loop, parked = asyncio.get_running_loop(), asyncio.Queue[Action]()
            with twokey.options(on_pending=lambda action: loop.call_soon_threadsafe(parked.put_nowait, action)):
                tasks = [asyncio.create_task(mail(str(i))) for i in range(8)]
            actions = [await parked.get() for _ in tasks]
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            self.assertTrue(all(task.cancelled() for task in tasks))
            return actions

        for action in asyncio.run(main()):
            self.assertEqual(twokey.get(action.id).status, "pending")
            twokey.cancel(action.id)
            self.assertEqual(twokey.wait(action.id).status, "cancelled")
        self.assertEqual(ran, [])

    def test_a_task_cancelled_as_it_starts_reports_that_nothing_ran(self) -> None:
        @twokey.tool
        async def note() -> None:
            self.fail("it ran")

        async def main() -> Action:
            task = asyncio.create_task(note())
            await asyncio.sleep(0)
            # These calls block the loop, so the task cannot go on when it is told to start.
            action = twokey.submit("note", {})
            while twokey.get(action.id).status != "running":
                threading.Event().wait(0.02)
            task.cancel()
            await asyncio.wait([task])
            return action

        with twokey.options(idempotency_key=str(uuid.uuid4())):
            action = twokey.wait(asyncio.run(main()).id)
        self.assertEqual((action.status, action.output), ("failed", "It was not run: its caller had left."))


unittest.main()
