import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'

// until waits for a condition, for far longer than it should take.
export async function until(condition) {
  for (const end = Date.now() + 60_000; !(await condition()); await sleep(10)) {
    assert.ok(Date.now() < end, `still waiting for ${condition}`)
  }
}
