// A mongoose application on sharded collections: its indexes, save, populate and an aggregation.
//
// It needs Node.js 26.
//
//   node mongoose_application.js mongodb://127.0.0.1:27017

const assert = require("node:assert/strict");
const mongoose = require("mongoose");

const authorSchema = new mongoose.Schema({
  email: { type: String, unique: true, required: true },
  nickname: { type: String, sparse: true },
  home: { type: [Number], index: "2dsphere" },
});
const postSchema = new mongoose.Schema(
  {
    author: { type: mongoose.Schema.Types.ObjectId, ref: "Author", index: true },
    title: { type: String, text: true },
    tags: [String],
    comments: [{ text: String, votes: Number }],
    draftSince: { type: Date, expires: "30d" },
  },
  { timestamps: true },
);
postSchema.index({ tags: 1 }, { collation: { locale: "en", strength: 2 } });

async function check() {
  await mongoose.connect(process.argv[2], { dbName: "mongoose_application" });
  await mongoose.connection.dropDatabase();
  const admin = mongoose.connection.getClient().db("admin");
  await admin.command({ shardCollection: "mongoose_application.authors", key: { email: 1 }, unique: true });
  await admin.command({ shardCollection: "mongoose_application.posts", key: { _id: "hashed" } });
  const [Author, Post] = [mongoose.model("Author", authorSchema), mongoose.model("Post", postSchema)];
  await Promise.all([Author.init(), Post.init()]);
  assert.deepEqual((await Post.diffIndexes()).toCreate, []);

  const [ada, bo] = await Author.create([
    { email: "ada@example.com", home: [2, 48] },
    { email: "bo@example.com", home: [18, 59] },
  ]);
  await assert.rejects(Author.create({ email: ada.email, home: [0, 0] }), { code: 11000 });
  const titles = ["Sharding gardens", "Baking bread", "A garden in winter", "Rowing"];
  await Post.insertMany(titles.map((title, place) => ({ title, author: place % 2 ? bo : ada, tags: ["Notes"] })));

  const post = await Post.findOne({ title: "Rowing" }).populate("author");
  assert.equal(post.author.email, bo.email);
  post.comments.push({ text: "First", votes: 0 });
  await post.save();
  post.comments[0].votes += 2;
  post.tags.pull("Notes");
  await post.save();
  const saved = await Post.findByIdAndUpdate(post._id, { $inc: { "comments.0.votes": 1 } }, { returnDocument: "after" });
  assert.deepEqual([saved.comments[0].votes, saved.tags.length], [3, 0]);

  const found = await Post.find({ $text: { $search: "gardening" } }).sort("title").populate("author", "email");
  assert.deepEqual(
    found.map(({ title, author }) => [title, author.email]),
    [titles[2], titles[0]].map((title) => [title, ada.email]),
  );
  assert.equal(await Post.countDocuments({ tags: "notes" }).collation({ locale: "en", strength: 2 }), 3);
  const nearest = await Author.findOne({ home: { $near: { $geometry: { type: "Point", coordinates: [17, 58] } } } });
  assert.equal(nearest.email, bo.email);
  const counts = await Author.aggregate()
    .lookup({ from: "posts", localField: "_id", foreignField: "author", as: "posts" })
    .project({ _id: 0, email: 1, posts: { $size: "$posts" } })
    .sort("email");
  assert.deepEqual(counts, [ada, bo].map(({ email }) => ({ email, posts: 2 })));
}

check()
  .then(() => console.log("mongoose ok"))
  .finally(() => mongoose.disconnect());
