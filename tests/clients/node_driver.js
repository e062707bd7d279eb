// The Node driver shards a collection by range, writes to it, and pages through a cursor while a chunk moves.
//
// It needs Node.js 26.
//
//   node node_driver.js mongodb://127.0.0.1:27017

const assert = require("node:assert/strict");
const { MongoClient } = require("mongodb");

const ORDERS = 1000;
const PAGE = 50;

async function check(client) {
  const [admin, database] = [client.db("admin"), client.db("node_driver")];
  const orders = database.collection("orders");
  const { shards } = await admin.command({ listShards: 1 });
  await database.dropDatabase();
  await admin.command({ enableSharding: database.databaseName, primaryShard: shards[0]._id });
  await admin.command({ shardCollection: orders.namespace, key: { customer: 1 } });
  await admin.command({ configureCollectionBalancing: orders.namespace, enableBalancing: false });
  await admin.command({ split: orders.namespace, middle: { customer: 50 } });
  const moveUpperHalf = (to) => admin.command({ moveChunk: orders.namespace, find: { customer: 50 }, to: to._id });
  await moveUpperHalf(shards[1]);

  const ids = [...Array(ORDERS).keys()];
  const inserted = await orders.insertMany(ids.map((id) => ({ _id: id, customer: id % 100, total: 0 })));
  assert.equal(inserted.insertedCount, ORDERS);
  assert.equal((await orders.updateMany({}, { $inc: { total: 5 } })).modifiedCount, ORDERS);
  assert.deepEqual(await orders.findOne({ _id: 170, customer: 70 }), { _id: 170, customer: 70, total: 5 });
  await assert.rejects(orders.insertOne({ _id: 170, customer: 70 }), { code: 11000 });

  const cursor = orders.find().sort({ _id: 1 }).batchSize(PAGE);
  const seen = [(await cursor.next())._id];
  assert.equal(cursor.bufferedCount(), PAGE - 1);
  await moveUpperHalf(shards[0]);
  for await (const order of cursor) seen.push(order._id);
  assert.deepEqual(seen, ids);
}

const client = new MongoClient(process.argv[2]);
check(client)
  .then(() => console.log("node driver ok"))
  .finally(() => client.close());
