"""The ledger, mailbox and inbox, under delayed, repeated and lost batches on both routes."""

from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from ray_multistep_logger import _limits
from ray_multistep_logger._batch import POINT, SCALAR, Batch
from ray_multistep_logger._delivery.inbox import Inbox
from ray_multistep_logger._delivery.ledger import Ledger
from ray_multistep_logger._delivery.mailbox import MultiStepMailbox
from ray_multistep_logger._delivery.squeeze import expand, squeeze
from ray_multistep_logger._trouble import Trouble


def points(steps):
    return [("", "a", SCALAR, b"".join(POINT.pack(0, step, 0) for step in steps))]


class Delivery(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.ledger, self.mailbox, self.trouble = Ledger("run"), MultiStepMailbox(), Trouble()
        self.inbox = Inbox(self.trouble)
        self.held = 0
        self.written, self.shed = [], set()
        self.results, self.puts, self.answers = [], [], []  # under way, and kept for repeats

    def receive(self, packed_batches):
        for batch in map(Batch.unpack, packed_batches):
            if self.inbox.admit(batch):
                self.written += [p[1] for *_, d in batch.columns for p in POINT.iter_unpack(d)]

    def unconfirmed(self):
        columns = [column for batch in self.ledger.after(0) for column in batch.columns]
        return {point[1] for *_, data in columns for point in POINT.iter_unpack(data)}

    @rule(count=st.integers(1, 3))
    def log(self, count):
        self.ledger.add(points(range(self.ledger.end, self.ledger.end + count)), 1)

    @rule(limit=st.integers(0, 3000))
    def overflow(self, limit):
        before = self.unconfirmed()
        self.ledger.shed(limit)
        assert self.ledger.size <= limit
        self.shed |= before - self.unconfirmed()

    @rule()
    def ride(self):
        self.results.append([batch.pack() for batch in self.ledger.after(0)])

    @precondition(lambda self: self.results)
    @rule(pick=st.integers(0), sender_learns=st.booleans())
    def a_result_arrives(self, pick, sender_learns):
        result = self.results[pick % len(self.results)]
        self.receive(result)
        if result and sender_learns:
            self.ledger.confirm(Batch.unpack(result[-1]).end)

    @rule()
    def mail(self):
        self.puts.append([(b.end, b.size, b.pack()) for b in self.ledger.after(self.held)])

    @precondition(lambda self: self.puts)
    @rule(pick=st.integers(0), answered=st.booleans())
    def a_put_arrives(self, pick, answered):
        confirmed, held = self.mailbox.put(self.ledger.sender, self.puts[pick % len(self.puts)])
        if answered:
            self.held = held
            self.ledger.confirm(confirmed)

    @rule()
    def take(self):
        self.answers.append(self.mailbox.take(self.inbox.receipts())[0])
        self.receive(self.answers[-1])

    @precondition(lambda self: self.answers)
    @rule(pick=st.integers(0))
    def an_answer_repeats(self, pick):
        self.receive(self.answers[pick % len(self.answers)])

    @rule()
    def the_mailbox_dies(self):
        self.mailbox, self.held, self.puts = MultiStepMailbox(), 0, []

    @invariant()
    def in_order_once_and_missing_only_what_was_shed(self):
        assert self.written == sorted(set(self.written))
        assert set(range(max(self.written, default=0))) - set(self.written) <= self.shed

    def teardown(self):
        self.mail()
        self.a_put_arrives(-1, answered=True)
        self.take()
        missing = set(range(self.ledger.end)) - set(self.written)
        assert missing <= self.shed
        assert self.trouble._lost.total() == len(missing)


TestDelivery = Delivery.TestCase
TestDelivery.settings = settings(max_examples=150, stateful_step_count=40)


def test_a_large_column_is_split_between_points():
    sender = Ledger("run")
    sender.add(points(range(200_000)), 1)
    batches = sender.after(0)
    assert len(batches) == 4
    assert all(batch.size <= _limits.BATCH_BYTES + 1000 for batch in batches)
    assert (
        b"".join(expand(batch.columns[0])[3] for batch in batches) == points(range(200_000))[0][3]
    )


@given(
    st.lists(st.tuples(st.floats(), st.integers(-(2**63), 2**63 - 1), st.floats(width=32))),
    st.sampled_from([0, 1, 255, 256, 2**16, 2**32, -1]),
)
def test_squeezing_changes_no_bit(odd, gap):
    regular = [(1.8e9 + index * gap / 2**22, index * gap, index) for index in range(500)]
    column = ("fold", "a", SCALAR, b"".join(POINT.pack(*point) for point in regular + odd))
    assert expand(squeeze(column)) == column
    assert odd or gap not in range(256) or len(squeeze(column)[3]) < 500 * 6.1


def test_a_full_mailbox_takes_a_prefix_and_the_rest_later(monkeypatch):
    monkeypatch.setattr(_limits, "UNDELIVERED", 25)
    box = MultiStepMailbox()
    envelopes = [(1, 10, "a"), (2, 10, "b"), (3, 10, "c"), (4, 1, "d")]
    assert box.put("sender", envelopes) == (0, 2)
    assert box.take({}) == (["a", "b"], 0)
    assert box.put("sender", envelopes) == (0, 4)
    assert box.take({"sender": 2}) == (["c", "d"], 0)
    assert box.put("sender", []) == (2, 4)
