// A sortable table that shows its first rows, and more on request.

class Table {
  /**
   * columns: [{title, width, number, key(row), cell(row, toggle)}]; a column without `key` does not sort.
   * options: name, sortBy (a column's index, or null to keep the given order), limit, detail(row), id(row), chosen(row), empty.
   */
  constructor(columns, options) {
    Object.assign(this, {columns, sortBy: null, limit: 12, descending: true, empty: "Nothing.", rows: [], open: new Set()}, options);
    this.heads = columns.map((column, index) => el(column.number ? "th.number" : "th", {scope: "col", style: column.width && `width: ${column.width}`},
      column.key ? el("button", {type: "button", onclick: () => this.sort(index)}, column.title) : column.title));
    this.body = el("tbody");
    this.more = button("", () => {
      this.limit += 100;
      this.draw();
    });
    this.more.classList.add("more");
    this.node = el("div.scroll", null, el("table", {"aria-label": this.name}, el("thead", null, el("tr", null, this.heads)), this.body), this.more);
  }

  show(rows) {
    this.rows = rows;
    this.draw();
    return this.node;
  }

  sort(index) {
    this.descending = index === this.sortBy ? !this.descending : Boolean(this.columns[index].number);
    this.sortBy = index;
    this.draw();
  }

  draw() {
    const key = this.columns[this.sortBy]?.key;
    const {compare} = new Intl.Collator("en", {numeric: true});
    const order = (a, b) => (typeof a === "number" ? a - b : compare(a, b)) * (this.descending ? -1 : 1);
    const rows = key ? [...this.rows].sort((a, b) => order(key(a), key(b))) : this.rows;
    this.heads.forEach((head, index) => {
      if (index === this.sortBy) head.setAttribute("aria-sort", this.descending ? "descending" : "ascending");
      else head.removeAttribute("aria-sort");
    });
    fill(this.body, rows.slice(0, this.limit).map((row) => this.drawRow(row)),
         rows.length === 0 && el("tr", null, el("td.muted", {colspan: this.columns.length}, this.empty)));
    this.more.hidden = rows.length <= this.limit;
    this.more.textContent = `Show more (${formatCount(rows.length - this.limit)} left)`;
  }

  drawRow(row) {
    const id = this.id?.(row);
    const detail = this.detail && el("tr.detail", {hidden: ""});
    const toggle = (label) => {
      const setOpen = (open) => {
        if (open) this.open.add(id);
        else this.open.delete(id);
        node.setAttribute("aria-expanded", open);
        fill(detail, open && el("td", {colspan: this.columns.length}, this.detail(row))).hidden = !open;
      };
      const node = link(label, () => setOpen(!this.open.has(id)));
      setOpen(this.open.has(id));
      return node;
    };
    const cells = this.columns.map((column) => {
      const cell = el(column.number ? "td.number" : "td", null, column.cell(row, toggle));
      if (!column.number) cell.title = cell.textContent;
      return cell;
    });
    return [el(this.chosen?.(row) ? "tr.row.chosen" : "tr.row", null, cells), detail];
  }
}

const bytesColumn = (title, key, width = "96px") => ({title, width, number: true, key, cell: (row) => bytesNode(key(row))});
const textColumn = (title, key, width) => ({title, width, key, cell: key});
const countColumn = (title, key) => ({title, width: "80px", number: true, key, cell: (row) => formatCount(key(row))});
const sourceColumn = (siteOf) => ({title: "Source", key: (row) => siteOf(row).source, cell: (row) => el("code", null, siteOf(row).source)});
