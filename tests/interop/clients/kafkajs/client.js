// Drives kafkajs for foreign.py and copiers.py: one JSON order per line in, one JSON answer per line out.
// Bytes travel as hexadecimal text.

const readline = require('node:readline')
const { setTimeout: sleep } = require('node:timers/promises')
const { CompressionTypes, Kafka, logLevel } = require('kafkajs')

const kafka = new Kafka({
  brokers: process.argv[2].split(','),
  logLevel: logLevel.WARN,
  logCreator: () => entry => console.error(JSON.stringify(entry.log)),
})
const CODECS = { none: CompressionTypes.None, gzip: CompressionTypes.GZIP }
const members = []
const copiers = []

const bytes = text => (text === null ? null : Buffer.from(text, 'hex'))
const hex = buffer => (buffer === null ? null : buffer.toString('hex'))

async function produce({ topic, codec, records }) {
  const producer = kafka.producer()
  await producer.connect()
  const messages = records.map(record => ({
    key: bytes(record.key),
    value: bytes(record.value),
    headers: Object.fromEntries(record.headers.map(([name, value]) => [name, bytes(value)])),
    timestamp: record.timestamp,
    partition: record.partition,
  }))
  const [{ baseOffset }] = await producer.send({ topic, messages, compression: CODECS[codec] })
  await producer.disconnect()
  return records.map((_, index) => Number(baseOffset) + index)
}

// A consumer in a group. kafkajs reads with read_committed unless it is told otherwise.
class Member {
  events = []
  positions = new Map()

  async join(topic, groupId) {
    this.topic = topic
    this.consumer = kafka.consumer({ groupId, heartbeatInterval: 100, maxWaitTimeInMs: 20 })
    let owned = []
    this.consumer.on(this.consumer.events.GROUP_JOIN, ({ payload }) => {
      this.events.push(['revoked', owned])
      owned = payload.memberAssignment[topic] ?? []
      this.events.push(['assigned', owned])
      this.positions.clear()
    })
    await this.consumer.connect()
    await this.consumer.subscribe({ topic, fromBeginning: true })
    await this.consumer.run({
      autoCommit: false,
      eachMessage: async ({ partition, message: { value, key, headers, timestamp, offset } }) => {
        const pairs = Object.entries(headers).map(([name, content]) => [name, hex(content)])
        this.events.push(['record', [hex(value), hex(key), pairs, Number(timestamp), partition, Number(offset)]])
        this.positions.set(partition, Number(offset) + 1)
      },
    })
    return this
  }

  async poll(timeout) {
    await sleep(timeout)
    return this.events.splice(0)
  }

  offsets() {
    return [...this.positions].map(([partition, offset]) => ({ topic: this.topic, partition, offset: `${offset}` }))
  }
}

class Copier {
  async start({ name, source, sink }) {
    Object.assign(this, { name, source, sink })
    this.producer = kafka.producer({ transactionalId: name, idempotent: true, maxInFlightRequests: 1 })
    await this.producer.connect()
    // The producer is initialised by its first transaction.
    this.transaction = await this.producer.transaction()
    return this
  }

  async copy(count) {
    this.member ??= await new Member().join(this.source, this.name)
    if (!this.transaction.isActive()) this.transaction = await this.producer.transaction()
    const messages = []
    while (messages.length < count) {
      for (const [event, [value, , , , partition]] of await this.member.poll(20)) {
        if (event === 'record') messages.push({ value: bytes(value).toString().toUpperCase(), partition })
      }
    }
    await this.transaction.send({ topic: this.sink, messages })
    const topics = [{ topic: this.source, partitions: this.member.offsets() }]
    await this.transaction.sendOffsets({ consumerGroupId: this.name, topics })
  }

  async abort() {
    await this.transaction.abort()
    await this.leave()
  }

  async close() {
    await this.leave()
    await this.producer.disconnect()
  }

  async leave() {
    await this.member?.consumer.disconnect()
    this.member = undefined
  }
}

const ACTIONS = {
  produce,
  join: async ({ topic, group }) => members.push(await new Member().join(topic, group)) - 1,
  poll: ({ member, timeout }) => members[member].poll(timeout),
  commit: ({ member }) => members[member].consumer.commitOffsets(members[member].offsets()),
  close: ({ member }) => members[member].consumer.disconnect(),
  startCopier: async order => copiers.push(await new Copier().start(order)) - 1,
  copy: ({ copier, count }) => copiers[copier].copy(count),
  commitCopy: ({ copier }) => copiers[copier].transaction.commit(),
  abortCopy: ({ copier }) => copiers[copier].abort(),
  closeCopier: ({ copier }) => copiers[copier].close(),
}

async function main() {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const order = JSON.parse(line)
    const answer = await ACTIONS[order.action](order).then(
      result => ({ result: result ?? null }),
      error => ({ error: `${error.type} ${error.stack}` })
    )
    console.log(JSON.stringify(answer))
  }
  process.exit()
}

main()
