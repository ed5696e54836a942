#define LENGTH 24
kernel void edit_distance(global const uchar *words, constant uchar *query, global int *distances) {
    global const uchar *word = words + get_global_id(0) * LENGTH;
    int row[LENGTH + 1];
    for (int j = 0; j <= LENGTH; j++) row[j] = j;
    for (int i = 0; i < LENGTH; i++) {
        int diagonal = row[0]++;
        for (int j = 1; j <= LENGTH; j++) {
            int replaced = diagonal + (word[i] != query[j - 1]);
            diagonal = row[j];
            row[j] = min(replaced, min(row[j], row[j - 1]) + 1);
        }
    }
    distances[get_global_id(0)] = row[LENGTH];
}
