"""The Python driver shards a collection by hash, writes to it, and pages through a cursor.

Run as: python python_driver.py mongodb://127.0.0.1:27017
"""

import sys

from pymongo import MongoClient

ORDERS = 1000
PAGE = 50


def shards_asked(cursor):
    return len(cursor.explain()["queryPlanner"]["winningPlan"]["shards"])


def check(client):
    client.drop_database("python_driver")
    orders = client.python_driver.orders
    client.admin.command("shardCollection", orders.full_name, key={"customer": "hashed"})

    inserted = orders.insert_many({"_id": number, "customer": number % 100, "total": 0} for number in range(ORDERS))
    assert len(inserted.inserted_ids) == ORDERS
    assert orders.update_one({"_id": 170}, {"$inc": {"total": 5}}).modified_count == 1
    assert orders.find_one({"_id": 170, "customer": 70}) == {"_id": 170, "customer": 70, "total": 5}
    assert shards_asked(orders.find({"customer": 70})) == 1
    assert shards_asked(orders.find({"total": 5})) == client.config.shards.count_documents({})

    cursor = orders.find().sort("_id").batch_size(PAGE)
    seen = [next(cursor)["_id"]]
    assert cursor.retrieved == PAGE
    seen.extend(order["_id"] for order in cursor)
    assert seen == list(range(ORDERS))

    assert orders.delete_many({"customer": {"$lt": 10}}).deleted_count == ORDERS // 10
    assert orders.count_documents({}) == ORDERS - ORDERS // 10


with MongoClient(sys.argv[1]) as client:
    check(client)
print("python driver ok")
