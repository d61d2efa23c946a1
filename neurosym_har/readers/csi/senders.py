"""Selection of one sender's packets, with failover to another sender once the selected one is silent."""

from collections import defaultdict

import numpy as np

from neurosym_har.readers.csi.packets import PacketBatch, PacketLayout
from neurosym_har.readers.csi.timing import get_gap_threshold_rows

# A sender below this fraction of the nominal rate is background traffic, such as a neighbour's beacons.
_MIN_RATE_FRACTION = 0.5
_MAX_CANDIDATE_COUNT = 1000


class SenderSelector:
    """Selects the packets of one sender at a time, independently of the batch boundaries.

    Another sender takes over after it has sent at about the nominal rate for `timeout_s` while the selected
    one was silent. The initial sender takes over again as soon as it has sent for that long. Senders have
    different channels, so each change leaves a gap of at least `timeout_s`, which no window spans.

    Args:
        layout: The initial sender, and the subcarriers and antennas that every selected packet must have.
        nominal_hz: The initial sender's packet rate.

    Attributes:
        sender: The address of the selected sender.
        used_senders: The address of every sender that has been selected.
        changes: The (old sender, new sender) of each change in the latest batch.
        timeout_s: Twice the shortest gap; 1 s at rates from 20 Hz.
    """

    def __init__(self, layout: PacketLayout, nominal_hz: float) -> None:
        self._layout, self.sender, self.used_senders = layout, layout.sender, {layout.sender}
        self.changes: list[tuple[str, str]] = []
        self.timeout_s = 2 * get_gap_threshold_rows(nominal_hz) / nominal_hz
        self._min_packet_count = _MIN_RATE_FRACTION * nominal_hz * self.timeout_s
        self._last_selected_s: float | None = None
        self._resume_s = -np.inf
        # By sender: the time of its first packet in the current observation interval, and its packet count.
        self._candidates: dict[str, tuple[float, int]] = {}

    def is_compatible(self, layout: PacketLayout) -> bool:
        """Return whether `layout` has the required subcarriers and antennas, from any sender."""
        return layout._replace(sender=self._layout.sender).is_superset_of(self._layout)

    def select_packets(self, packets: PacketBatch, times_s: np.ndarray) -> dict[PacketLayout, np.ndarray]:
        """Return the indices of the selected packets by layout, given each packet's time (packet,)."""
        self.changes = []
        groups = {key: group for key, group in packets.indices_by_layout.items() if self.is_compatible(key)}
        if not groups:
            return groups
        is_one_sender = all(layout.sender == self.sender for layout in groups)
        if is_one_sender and times_s[0] >= self._resume_s:
            self._record_selected(float(times_s[max(group[-1] for group in groups.values())]))
            return groups
        selected = defaultdict(list)
        for index, (layout, time_s) in enumerate(zip(packets.layouts, times_s.tolist(), strict=True)):
            if layout not in groups:
                continue
            if layout.sender != self.sender:
                self._record_candidate(layout.sender, time_s)
            if layout.sender == self.sender and time_s >= self._resume_s:
                self._record_selected(time_s)
                selected[layout].append(index)
        return {layout: np.array(indices) for layout, indices in selected.items()}

    def _record_selected(self, time_s: float) -> None:
        self._last_selected_s, initial_sender = time_s, self._layout.sender
        if self._candidates:
            initial_entry = self._candidates.get(initial_sender)
            self._candidates = {initial_sender: initial_entry} if initial_entry else {}

    def _record_candidate(self, sender: str, time_s: float) -> None:
        if self._last_selected_s is None:
            return
        if len(self._candidates) > _MAX_CANDIDATE_COUNT:
            self._candidates.clear()
        first_s, packet_count = self._candidates.get(sender, (time_s, 0))
        if time_s - first_s < self.timeout_s:
            self._candidates[sender] = first_s, packet_count + 1
        elif packet_count < self._min_packet_count:
            self._candidates[sender] = time_s, 1
        else:
            self.changes.append((self.sender, sender))
            self.sender, self._resume_s, self._candidates = sender, self._last_selected_s + self.timeout_s, {}
            self.used_senders.add(sender)
